package execute

import (
	"maps"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A SavedExtra is a request's headers and token, kept for a later run. It leaves out the
// request's stream, which a run may outlast.
type SavedExtra struct {
	headers []header // a list, which takes half the memory of a map
	token   *auth.TokenInfo
}

type header struct{ name, value string }

// SaveExtra copies extra, so that middleware and handlers may go on to change it.
func SaveExtra(extra *mcp.RequestExtra) *SavedExtra {
	saved := &SavedExtra{headers: make([]header, 0, len(extra.Header)), token: copyToken(extra.TokenInfo)}
	for name, values := range extra.Header {
		for _, value := range values {
			saved.headers = append(saved.headers, header{name, value})
		}
	}
	return saved
}

// copy returns an extra for one run. It is empty if s is nil.
func (s *SavedExtra) copy() *mcp.RequestExtra {
	extra := WithoutStream(&mcp.RequestExtra{Header: http.Header{}})
	if s != nil {
		extra.TokenInfo = copyToken(s.token)
		for _, h := range s.headers {
			extra.Header[h.name] = append(extra.Header[h.name], h.value)
		}
	}
	return extra
}

// WithoutStream returns an extra that shares the headers and token of the given one.
func WithoutStream(extra *mcp.RequestExtra) *mcp.RequestExtra {
	return &mcp.RequestExtra{TokenInfo: extra.TokenInfo, Header: extra.Header, CloseSSEStream: func(mcp.CloseSSEStreamArgs) {}}
}

func copyToken(token *auth.TokenInfo) *auth.TokenInfo {
	if token != nil {
		token = new(*token)
		token.Extra = maps.Clone(token.Extra)
	}
	return token
}
