package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/internal/signin"
	"github.com/mcptasks/mcptasks/proxy"
)

const (
	envListenToken = "MCPTASKS_LISTEN_TOKEN"
	minListenToken = 16

	// soleUser is every caller, unless JWTs tell them apart.
	soleUser = "proxy"
)

// listenFlags say how the proxy serves HTTP, and to whom.
type listenFlags struct {
	address, url           string
	token                  setting
	jwks, issuer, audience string
	scopes                 []string
	grace                  time.Duration

	resolved *net.TCPAddr
}

func (f *listenFlags) define(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.address, "listen", "", "serve HTTP at /mcp on this `address`, such as localhost:8080")
	f.token.define(cmd, "listen-token", envListenToken, "the bearer `token` that hosts must send")
	flags.StringVar(&f.jwks, "jwks", "", "accept JWTs signed by the keys at this `URL`; each subject is a user")
	flags.StringVar(&f.issuer, "issuer", "", "the JWTs' issuer, at which hosts sign in")
	flags.StringVar(&f.audience, "audience", "", "the JWTs' audience")
	flags.StringSliceVar(&f.scopes, "scopes", nil, "`scopes` that a JWT must have")
	flags.StringVar(&f.url, "url", "", "the `URL` that hosts connect to, if neither the audience nor the listener's")
	flags.DurationVar(&f.grace, "grace", 15*time.Second, "with --listen, how long calls may take to finish when the proxy is stopped")
}

func (f *listenFlags) isOpen() bool { return f.jwks == "" && f.token.value() == "" }

// check refuses flags that would serve others than they seem to.
func (f *listenFlags) check() (err error) {
	anyJWT := f.jwks+f.issuer+f.audience != "" || len(f.scopes) > 0
	switch token := f.token.value(); {
	case f.address == "" && (anyJWT || f.token.flag+f.url != ""):
		return usagef("--listen-token, --jwks, --issuer, --audience, --scopes and --url need --listen")
	case f.address == "":
		return nil
	case anyJWT && (f.jwks == "" || f.issuer == "" || f.audience == ""):
		return usagef("--jwks, --issuer and --audience go together: give all three")
	case anyJWT && token != "":
		return usagef("give --jwks, or --listen-token or $%s, but not both", envListenToken)
	case token != "" && (len(token) < minListenToken || strings.ContainsAny(token, " \t")):
		return usagef("the token for --listen must have at least %d characters, and no spaces", minListenToken)
	}
	if f.resolved, err = net.ResolveTCPAddr("tcp", strings.TrimSpace(f.address)); err != nil {
		return usagef("--listen takes an address such as localhost:8080: %w", err)
	}
	if f.isOpen() && (!f.resolved.IP.IsLoopback() || f.url != "") {
		return usagef("anyone who can reach %s could use the server: listen on localhost, or set %s, or give --jwks, --issuer and --audience",
			cmp.Or(f.url, f.address), envListenToken)
	}
	return nil
}

func (f *listenFlags) verifier(ctx context.Context) (auth.TokenVerifier, error) {
	if f.jwks == "" {
		return signin.Token(cmp.Or(f.token.value(), soleUser), soleUser, "send the one that the proxy was started with"), nil
	}
	verify, err := signin.JWT(ctx, f.jwks, f.issuer, f.audience)
	if err != nil {
		return nil, fmt.Errorf("--jwks: %w", err)
	}
	return verify, nil
}

func (a *app) serveProxy(ctx context.Context, p *proxy.Proxy, f *listenFlags) error {
	verify, err := f.verifier(ctx)
	if err != nil {
		return err
	}
	listener, err := net.ListenTCP("tcp", f.resolved)
	if err != nil {
		return fmt.Errorf("%w; choose another address with --listen", err)
	}
	defer listener.Close()
	local := fmt.Sprintf("http://%s/mcp", listener.Addr())
	resource, err := signin.PublicURL(f.url, f.audience, local)
	if err != nil {
		return usagef("--url %w", err)
	}

	// The SDK would refuse the public Host that a reverse proxy on this machine passes on. Where
	// callers need a token, DNS rebinding gains nothing.
	handler := p.Handler(&mcp.StreamableHTTPOptions{DisableLocalhostProtection: !f.isOpen()})
	mux := signin.Routes(handler, resource, verify, f.issuer, strings.Fields(strings.Join(f.scopes, " ")))
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, r *http.Request) {
		if err := p.Ready(r.Context()); err != nil {
			slog.Warn("mcptasks: the proxy is not ready", "error", err)
			http.Error(w, "not ready", http.StatusServiceUnavailable)
		}
	})
	web := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	if f.isOpen() {
		a.notef("Every account on this machine can use the proxy. To require a token, set %s.", envListenToken)
		web.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r = r.Clone(r.Context())
			r.Header.Set("Authorization", "Bearer "+soleUser) // which the verifier takes when there is no token
			mux.ServeHTTP(w, r)
		})
	}

	if err := p.Start(ctx); err != nil {
		return err
	}
	defer signin.Close(web) // after the drain, so that hosts can follow their tasks through it
	failed := make(chan error, 1)
	go func() { failed <- web.Serve(listener) }()
	a.notef("Serving MCP at %s", local)
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	return errors.Join(err, drain(p, f.grace))
}
