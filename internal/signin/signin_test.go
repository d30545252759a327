package signin

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/modelcontextprotocol/go-sdk/auth"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

func TestOnlyAGoodTokenFromTheSiteItselfIsServed(t *testing.T) {
	const site = "https://mcp.example.com"
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must.Succeed(t, err)
	otherKey, err := rsa.GenerateKey(rand.Reader, 2048)
	must.Succeed(t, err)
	jwks := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"keys":[{"kty":"RSA","kid":"k","e":"AQAB","n":%q}]}`, base64.RawURLEncoding.EncodeToString(key.N.Bytes()))
	}))
	defer jwks.Close()

	verify, err := JWT(t.Context(), jwks.URL, "login", site+"/mcp")
	must.Succeed(t, err)
	resource, err := PublicURL("", site+"/mcp", "http://127.0.0.1/mcp")
	must.Succeed(t, err)
	routes := Routes(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "served ", auth.TokenInfoFromContext(r.Context()).UserID)
	}), resource, verify, "login", []string{"run"})

	sign := func(method jwt.SigningMethod, secret any, changes jwt.MapClaims) string {
		claims := jwt.MapClaims{"iss": "login", "aud": site + "/mcp", "sub": "alice", "scope": "read run", "exp": time.Now().Add(time.Hour).Unix()}
		maps.Copy(claims, changes)
		maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
		token := jwt.NewWithClaims(method, claims)
		token.Header["kid"] = "k"
		signed, err := token.SignedString(secret)
		must.Succeed(t, err)
		return signed
	}
	with := func(changes jwt.MapClaims) string { return sign(jwt.SigningMethodRS256, key, changes) }

	for _, c := range []struct {
		path, token, origin string
		status              int
		says                string // in the body or in WWW-Authenticate
	}{
		{"/mcp", with(nil), "", 200, "served alice"},
		{"/mcp", with(nil), site, 200, "served alice"},
		{"/mcp", with(nil), site + ".other.example", 403, "another origin"},
		{"/mcp", with(jwt.MapClaims{"scope": "read"}), "", 403, "insufficient scope"},
		{"/mcp", with(jwt.MapClaims{"exp": time.Now().Add(-time.Minute).Unix()}), "", 401, "expired"},
		{"/mcp", with(jwt.MapClaims{"exp": nil}), "", 401, "exp claim is required"},
		{"/mcp", with(jwt.MapClaims{"sub": nil}), "", 401, "no sub claim"},
		{"/mcp", with(jwt.MapClaims{"iss": "other"}), "", 401, "invalid issuer"},
		{"/mcp", with(jwt.MapClaims{"aud": "other"}), "", 401, "invalid audience"},
		{"/mcp", sign(jwt.SigningMethodRS256, otherKey, nil), "", 401, "signature is invalid"},
		{"/mcp", sign(jwt.SigningMethodHS256, key.N.Bytes(), nil), "", 401, "method HS256 is invalid"},
		{"/mcp", "", "", 401, site + metadataPath + "/mcp"},
		{metadataPath + "/mcp", "", "", 200, `"authorization_servers":["login"]`},
	} {
		req, reply := httptest.NewRequestWithContext(t.Context(), http.MethodGet, c.path, nil), httptest.NewRecorder()
		req.Header = http.Header{"Authorization": {"Bearer " + c.token}, "Origin": {c.origin}}
		routes.ServeHTTP(reply, req)
		if got := reply.Body.String() + reply.Header().Get("WWW-Authenticate"); reply.Code != c.status || !strings.Contains(got, c.says) {
			t.Errorf("got %d with %q, want %d with %q", reply.Code, got, c.status, c.says)
		}
	}
}
