package main

import (
	"cmp"
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
)

const metadataPath = "/.well-known/oauth-protected-resource"

// publicURL returns the URL that hosts connect to, given the listener's own. It
// never comes from a request's Host header, which the sender chooses.
func publicURL(local string) (*url.URL, error) {
	if strings.HasPrefix(*audience, "https://") || strings.HasPrefix(*audience, "http://") {
		local = *audience
	}
	u, err := url.Parse(cmp.Or(*public, local))
	if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
		return nil, errors.New("-url must be like https://mcp.example.com/mcp")
	}
	return u, nil
}

// routes serves MCP at /mcp to those whom verify accepts. With -jwks it tells the
// others where to sign in, as MCP's authorization specification requires: a 401
// points to the metadata (RFC 9728), which names the issuer.
func routes(mcpHandler http.Handler, resource *url.URL, verify auth.TokenVerifier) http.Handler {
	origin := resource.Scheme + "://" + resource.Host
	mux := http.NewServeMux()
	bearer := &auth.RequireBearerTokenOptions{Scopes: strings.Fields(*scopes)}
	if *jwksURL != "" {
		metadata := auth.ProtectedResourceMetadataHandler(&oauthex.ProtectedResourceMetadata{
			Resource: resource.String(), AuthorizationServers: []string{*issuer},
			ScopesSupported: bearer.Scopes, BearerMethodsSupported: []string{"header"},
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
