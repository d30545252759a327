package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"

	"github.com/modelcontextprotocol/go-sdk/auth"

	"github.com/mcptasks/mcptasks/internal/signin"
)

// newVerifier returns what the flags ask for, on a server that will listen on ip.
// The UserID that a verifier returns is who owns the caller's tasks.
func newVerifier(ctx context.Context, ip net.IP) (_ auth.TokenVerifier, tryOutToken string, err error) {
	switch {
	case *jwksURL != "" && *issuer != "" && *audience != "":
		verify, err := signin.JWT(ctx, *jwksURL, *issuer, *audience)
		if err != nil {
			return nil, "", fmt.Errorf("-jwks: %w", err)
		}
		return verify, "", nil
	case *jwksURL != "" || *issuer != "" || *audience != "":
		return nil, "", errors.New("-jwks, -issuer and -audience go together: give all three")
	case *scopes != "" || *public != "":
		return nil, "", errors.New("-scopes and -url need -jwks, -issuer and -audience")
	case !ip.IsLoopback():
		return nil, "", fmt.Errorf("the try-out token is for loopback only: to listen on %s, give -jwks, -issuer and -audience", *addr)
	}
	tryOutToken = rand.Text()
	// Its user is the same after a restart, and so keeps their tasks.
	return signin.Token(tryOutToken, "try-out", "use the one that the server printed when it last started"), tryOutToken, nil
}
