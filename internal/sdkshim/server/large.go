package server

import (
	"bytes"
	"context"
	"crypto/rand"
	"slices"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/wire"
)

// The SDK scans a message up to twenty times on its way in, and copies it five times on its way
// out. So large arguments and results go round it: it is given a random token in their place.

const large = 64 << 10

var setAside sync.Map // a token to the bytes that it stands for

const tokenRandom = 26 // the length of rand.Text

// Tokens start with these, so that no other text passes for one. They differ because an error may
// quote a call's arguments, and the mark of results must never leave the process.
var argumentsMark, resultMark = []byte(`{"` + rand.Text()), []byte(`"` + rand.Text())

func newToken(mark, value []byte) string {
	token := string(mark) + rand.Text()[:tokenRandom] + `"`
	setAside.Store(token, value)
	return token
}

// tokenAt returns the token at the start of text, which has the mark.
func tokenAt(text, mark []byte) string { return string(text[:min(len(text), len(mark)+tokenRandom+1)]) }

// SetAsideArguments returns the message to give the SDK for one that [Parse] has found to be
// that call. The [Outermost] interceptor gets the call whole, until token is released.
//
// With keepShape only long strings are left out, for the SDK's check of arguments against
// Mcp-Param headers. It must then have no such header to compare a value with.
func SetAsideArguments(message []byte, call *jsonrpc.Request, keepShape bool) (_ []byte, token Token) {
	if call.Method != wire.MethodCallTool || len(call.Params) <= large {
		return message, ""
	}
	arguments := membersOf(call.Params).Arguments
	start := cap(message) - cap(arguments)
	if len(arguments) <= large || arguments[0] != '{' || start < 0 || start >= len(message) || &message[start] != &arguments[0] {
		return message, ""
	}
	rest := []byte("}")
	if keepShape {
		if rest = withoutLongStrings(arguments[1:]); len(rest) > len(arguments)/2 || bytes.TrimSpace(rest)[0] == '}' {
			return message, ""
		}
		rest = append([]byte(","), rest...)
	}
	token = Token(newToken(argumentsMark, slices.Clip(arguments)))
	return slices.Concat(message[:start], []byte(token+":0"), rest, message[start+len(arguments):]), token
}

// A Token stands for arguments that are set aside. The empty one stands for none.
type Token string

// Release drops the arguments, if the SDK has not got as far as taking them.
func (t Token) Release() {
	if t != "" {
		setAside.Delete(string(t))
	}
}

func (t Token) pending() bool {
	_, ok := setAside.Load(string(t))
	return ok
}

// withoutLongStrings empties each string value of over 1 KiB in valid JSON.
func withoutLongStrings(text []byte) (shape []byte) {
	for {
		open := bytes.IndexByte(text, '"')
		if open < 0 {
			return append(shape, text...)
		}
		end := wire.EndOfString(text, open)
		if isKey := bytes.HasPrefix(bytes.TrimLeft(text[end:], " \t\r\n"), []byte(":")); end-open > 1<<10 && !isKey {
			shape = append(append(shape, text[:open]...), `""`...)
		} else {
			shape = append(shape, text[:end]...)
		}
		text = text[end:]
	}
}

// restoreArguments undoes [SetAsideArguments].
func restoreArguments(req mcp.Request) error {
	call, ok := req.(*mcp.CallToolRequest)
	if !ok || call.Params == nil || !bytes.HasPrefix(call.Params.Arguments, argumentsMark) {
		return nil
	}
	arguments, ok := setAside.LoadAndDelete(tokenAt(call.Params.Arguments, argumentsMark))
	if !ok {
		return wire.InvalidParams("the call's arguments are gone, since its request has ended")
	}
	call.Params.Arguments = arguments.([]byte)
	return nil
}

// SetAsideResult returns what to give the SDK for a result, on a connection whose output passes
// through this package and is not stored. ctx is the request's, which ends once that is written.
func SetAsideResult(ctx context.Context, res mcp.Result) mcp.Result {
	var token string
	switch whole := res.(type) {
	case *wire.Task:
		if whole != nil && len(whole.Result) > large && isVerbatim(whole.Result) {
			task := *whole
			token = newToken(resultMark, task.Result)
			task.Result, res = []byte(token), &task
		}
	case *RawResult:
		if whole != nil && len(whole.JSON) > large && isVerbatim(whole.JSON) {
			if members, ok := whole.verbatimMembers(); ok {
				token = newToken(resultMark, members) // which take the place of one member
				res = &RawResult{ResultBase: whole.ResultBase, JSON: []byte("{" + token + ":" + token + "}")}
			}
		}
	}
	if token != "" {
		context.AfterFunc(ctx, func() { setAside.Delete(token) })
	}
	return res
}

// withResult returns the pieces of a message that has a token for a result, or else nil. If the
// request was cancelled, and its result is gone, there is a token but no pieces.
func withResult(message []byte) (pieces [][]byte, hasToken bool) {
	start := bytes.Index(message, resultMark)
	if start < 0 {
		return nil, false
	}
	token := tokenAt(message[start:], resultMark)
	result, ok := setAside.Load(token)
	if !ok {
		return nil, true
	}
	return [][]byte{message[:start], result.([]byte), message[bytes.LastIndex(message, resultMark)+len(token):]}, true
}

var errResultGone = wire.InternalError("the request was cancelled")
