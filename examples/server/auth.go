package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"github.com/modelcontextprotocol/go-sdk/auth"
)

// newVerifier returns what the flags ask for, on a server that will listen on ip.
// The UserID that a verifier returns is who owns the caller's tasks.
func newVerifier(ctx context.Context, ip net.IP) (_ auth.TokenVerifier, tryOutToken string, err error) {
	switch {
	case *jwksURL != "" && *issuer != "" && *audience != "":
		// A wrong URL should stop the server now, not lock out every user later.
		keys, err := keyfunc.NewDefaultOverrideCtx(ctx, []string{*jwksURL}, keyfunc.Override{NoErrorReturnFirstHTTPReq: new(false)})
		if err != nil {
			return nil, "", fmt.Errorf("-jwks: %w", err)
		}
		return verifyJWT(keys, *issuer, *audience), "", nil
	case *jwksURL != "" || *issuer != "" || *audience != "":
		return nil, "", errors.New("-jwks, -issuer and -audience go together: give all three")
	case *scopes != "" || *public != "":
		return nil, "", errors.New("-scopes and -url need -jwks, -issuer and -audience")
	case !ip.IsLoopback():
		return nil, "", fmt.Errorf("the try-out token is for loopback only: to listen on %s, give -jwks, -issuer and -audience", *addr)
	}
	tryOutToken = rand.Text()
	return verifyTryOut(tryOutToken), tryOutToken, nil
}

func verifyJWT(keys keyfunc.Keyfunc, issuer, audience string) auth.TokenVerifier {
	parser := jwt.NewParser(jwt.WithValidMethods([]string{"RS256", "ES256"}),
		jwt.WithIssuer(issuer), jwt.WithAudience(audience), jwt.WithExpirationRequired())
	return func(ctx context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
		var claims struct {
			jwt.RegisteredClaims
			Scope string `json:"scope"`
		}
		if _, err := parser.ParseWithClaims(token, &claims, keys.KeyfuncCtx(ctx)); err != nil {
			return nil, fmt.Errorf("%w: %w", auth.ErrInvalidToken, err)
		}
		if claims.Subject == "" {
			return nil, fmt.Errorf("%w: no sub claim", auth.ErrInvalidToken)
		}
		return &auth.TokenInfo{UserID: claims.Subject, Scopes: strings.Fields(claims.Scope), Expiration: claims.ExpiresAt.Time}, nil
	}
}

// verifyTryOut accepts one token. Its user is the same after a restart, and so
// keeps their tasks.
func verifyTryOut(want string) auth.TokenVerifier {
	return func(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
		if subtle.ConstantTimeCompare([]byte(token), []byte(want)) != 1 {
			return nil, fmt.Errorf("%w: use the one that the server printed when it last started", auth.ErrInvalidToken)
		}
		return &auth.TokenInfo{UserID: "try-out", Expiration: time.Now().Add(time.Hour)}, nil
	}
}
