package client

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/tidwall/gjson"
)

// A server numbers its requests afresh in each HTTP session, but the SDK has one connection for
// them all. It would drop a request whose ID is that of a lost session's, if it is still handling
// that one, and the old reply could pass for an answer to the new request. So the SDK is shown the
// IDs of a renewed session with the session's number in front, as in "mcptasks-2:17".

// qualifyID returns the message to show the SDK in place of one that the server sent in s, and
// whether it differs.
func (s *httpSession) qualifyID(message []byte, method string) ([]byte, bool) {
	if s == nil || s.renewals == 0 {
		return message, false
	}
	path := "id"
	if method == "notifications/cancelled" {
		path = "params.requestId"
	}
	id := gjson.GetBytes(message, path)
	if id.Type == gjson.Null { // it is missing or null, and either way the SDK sees a notification
		return message, false
	}
	qualified, _ := json.Marshal(ownPrefix + strconv.Itoa(s.renewals) + ":" + id.Raw) // a string always encodes
	return replaceValue(message, id, qualified), true
}

// splitID undoes qualifyID. original is the server's ID as JSON, or "" if id was left as it was.
func splitID(id string) (renewals int, original string) {
	rest, ours := strings.CutPrefix(id, ownPrefix)
	number, original, _ := strings.Cut(rest, ":")
	renewals, err := strconv.Atoi(number)
	if !ours || err != nil {
		return 0, ""
	}
	return renewals, original
}

// restoreID returns one of the SDK's requests as it should be sent in s, or nil if it carries the
// reply to a request of an earlier session.
func (s *httpSession) restoreID(req *http.Request) *http.Request {
	if s.renewals == 0 {
		return req
	}
	message := postedBody(req)
	id := gjson.GetBytes(message, "id")
	if !id.Exists() || gjson.GetBytes(message, "method").Exists() {
		return req
	}
	req.Body.Close()
	renewals, original := splitID(id.Str)
	if renewals != s.renewals {
		return nil
	}
	req = req.Clone(req.Context())
	setPostBody(req, replaceValue(message, id, []byte(original)))
	return req
}

func replaceValue(message []byte, old gjson.Result, value []byte) []byte {
	return slices.Concat(message[:old.Index], value, message[old.Index+len(old.Raw):])
}

// SessionOf returns a context that ends when the HTTP session of a server's request is replaced.
func (c *Conn) SessionOf(request jsonrpc.ID) context.Context {
	session := c.renewer.current.Load()
	if session == nil {
		return context.Background()
	}
	id, _ := request.Raw().(string)
	if renewals, _ := splitID(id); renewals == session.renewals {
		return session.alive
	}
	lost, end := context.WithCancel(context.Background())
	end()
	return lost
}
