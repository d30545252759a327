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

// Tokens start with these random marks, so that no other text passes for one. That holds only
// while no client sees a mark, so a token must never be stored, logged or quoted in an error.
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
// With keepShape only long strings are left out, so that the SDK can still refuse an argument
// that lacks its Mcp-Param header. The request must then have no such header, since the SDK
// would compare it with an emptied string.
func SetAsideArguments(message []byte, call *jsonrpc.Request, keepShape bool) (_ []byte, token Token) {
	if call.Method != wire.MethodCallTool || len(call.Params) <= large {
		return message, ""
	}
	arguments := membersOf(call.Params).Arguments
	start := cap(message) - cap(arguments) // their offset, if they are a part of message and no copy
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
	short := slices.Concat(message[:start], []byte(token+":0"), rest, message[start+len(arguments):])
	// The SDK's error quotes params that it cannot decode. A client that read its token there could
	// put it in a second call, which would run with arguments that its headers were not checked against.
	if decodeInPlace[*mcp.CallToolParamsRaw](membersOf(short).Params) == nil {
		token.Release()
		return message, ""
	}
	return short, token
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
// through this package and is neither stored nor logged. The result is dropped when ctx ends,
// which a request's does once its response is written.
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
				// One member, with the token as its key and its value, stands for all of them.
				token = newToken(resultMark, members)
				res = &RawResult{ResultBase: whole.ResultBase, JSON: []byte("{" + token + ":" + token + "}")}
			}
		}
	}
	if token != "" {
		context.AfterFunc(ctx, func() { setAside.Delete(token) })
	}
	return res
}

// SendSettingAside sends a message through next, which must be none of the host's middleware.
// If it is a task from [Notify], its result is set aside as by [SetAsideResult].
func SendSettingAside(ctx context.Context, method string, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
	if progress, ok := req.GetParams().(*mcp.ProgressNotificationParams); ok && progress != nil {
		wrapped, _ := progress.Meta[wrappedKey].(notification)
		if task, ok := wrapped.Params.(*wire.Task); ok && len(task.Result) > large {
			sending, sent := context.WithCancel(context.Background())
			defer sent()
			params := wrap(wrapped.Method, SetAsideResult(sending, task))
			req = &mcp.ServerRequest[mcp.Params]{Session: req.GetSession().(*mcp.ServerSession), Params: params}
		}
	}
	return next(ctx, method, req)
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
