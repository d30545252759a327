// Package signin puts an MCP handler behind bearer tokens, for this module's programs.
// examples/server has its own copy, since users copy that directory into their own modules.
package signin

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/MicahParks/keyfunc/v3"
	"github.com/golang-jwt/jwt/v5"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
)

// JWT accepts the issuer's tokens for the audience, by the keys at jwksURL, which it keeps
// up to date until ctx ends. A token's subject is its user.
func JWT(ctx context.Context, jwksURL, issuer, audience string) (auth.TokenVerifier, error) {
	// A wrong URL should stop the server now, not lock out every user later.
	keys, err := keyfunc.NewDefaultOverrideCtx(ctx, []string{jwksURL}, keyfunc.Override{NoErrorReturnFirstHTTPReq: new(false)})
	if err != nil {
		return nil, err
	}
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
	}, nil
}

// Token accepts one token, as one user. Whoever sends another is told the advice.
func Token(want, user, advice string) auth.TokenVerifier {
	return func(_ context.Context, token string, _ *http.Request) (*auth.TokenInfo, error) {
		if subtle.ConstantTimeCompare([]byte(token), []byte(want)) != 1 {
			return nil, fmt.Errorf("%w: %s", auth.ErrInvalidToken, advice)
		}
		return &auth.TokenInfo{UserID: user, Expiration: time.Now().Add(time.Hour)}, nil
	}
}

// PublicURL returns the URL that hosts connect to: the one given, or else the audience if that
// is a URL, or else the listener's own. It never comes from a request's Host header, which
// the sender chooses.
func PublicURL(given, audience, local string) (*url.URL, error) {
	if strings.HasPrefix(audience, "https://") || strings.HasPrefix(audience, "http://") {
		local = audience
	}
	u, err := url.Parse(cmp.Or(given, local))
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return nil, errors.New("must be like https://mcp.example.com/mcp")
	}
	return u, nil
}

const metadataPath = "/.well-known/oauth-protected-resource"

// Routes serves MCP at /mcp to those whom verify accepts, if they have the scopes. With an
// issuer it tells the others where to sign in, as MCP's authorization specification requires:
// a 401 points to the metadata (RFC 9728), which names the issuer.
func Routes(mcpHandler http.Handler, resource *url.URL, verify auth.TokenVerifier, issuer string, scopes []string) *http.ServeMux {
	origin := resource.Scheme + "://" + resource.Host
	mux := http.NewServeMux()
	bearer := &auth.RequireBearerTokenOptions{Scopes: scopes}
	if issuer != "" {
		metadata := auth.ProtectedResourceMetadataHandler(&oauthex.ProtectedResourceMetadata{
			Resource: resource.String(), AuthorizationServers: []string{issuer},
			ScopesSupported: scopes, BearerMethodsSupported: []string{"header"},
		})
		path := metadataPath + strings.TrimSuffix(resource.EscapedPath(), "/")
		mux.Handle(path, metadata)
		bearer.ResourceMetadataURL = origin + path
	}
	mux.Handle("/mcp", onlyFrom(origin, auth.RequireBearerToken(verify, bearer)(mcpHandler)))
	return mux
}

// onlyFrom refuses requests from other sites' pages. Hosts that are not browsers
// send no Origin. [http.CrossOriginProtection] is not enough for MCP: it lets every
// GET through, and trusts the Host header.
func onlyFrom(origin string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if from := r.Header.Get("Origin"); from != "" && !strings.EqualFold(from, origin) {
			http.Error(w, "requests from another origin are refused", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Close lets a server's last replies go out, and then cuts the streams that clients keep open.
func Close(web *http.Server) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if web.Shutdown(ctx) != nil {
		web.Close()
	}
}
