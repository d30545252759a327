package sameoutcome

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskserver"
)

// Every request has a value, "region/stamp", in a header, in its token, and in its
// context. The stamp counts the sets of parked questions that the client has
// answered, so it shows which request a run got its values from.
const (
	region        = "eu"
	restoredStamp = "restored"
	valueHeader   = "X-Value"
	scopeHeader   = "X-Scope"
)

type valueKey struct{}

// authenticate is the host's HTTP middleware. A token is "user~value".
func authenticate(next http.Handler) http.Handler {
	verify := func(_ context.Context, token string, r *http.Request) (*auth.TokenInfo, error) {
		user, value, _ := strings.Cut(token, "~")
		return &auth.TokenInfo{
			UserID: user, Scopes: r.Header.Values(scopeHeader), Expiration: time.Now().Add(time.Hour), Extra: object{"value": value},
		}, nil
	}
	return auth.RequireBearerToken(verify, nil)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), valueKey{}, r.Header.Get(valueHeader))))
	}))
}

func (c *cluster) identify(r *http.Request) taskserver.Caller {
	token := auth.TokenInfoFromContext(r.Context())
	own, _, _ := strings.Cut(r.Header.Get(valueHeader), "/")
	return c.caller(token.UserID, own, token.Scopes...)
}

func (c *cluster) caller(user, value string, scopes ...string) taskserver.Caller {
	caller := taskserver.Caller{UserID: user, Scopes: scopes, Value: value}
	if c.path.encrypted {
		caller.Secret = "secret of " + user
	}
	return caller
}

// restore is Options.Restore. It fills in only what is missing, so that it hides no wrong value.
func (c *cluster) restore(ctx context.Context, caller taskserver.Caller, extra *mcp.RequestExtra) (context.Context, error) {
	if want := c.caller(caller.UserID, caller.Value).Secret; caller.Secret != want {
		c.world.complain("Restore got the secret %q, not %q", caller.Secret, want)
	}
	value := caller.Value + "/" + restoredStamp
	if extra.Header.Get(valueHeader) == "" {
		extra.Header = http.Header{valueHeader: {value}}
	}
	if extra.TokenInfo == nil || extra.TokenInfo.Extra["value"] == nil {
		extra.TokenInfo = &auth.TokenInfo{UserID: caller.UserID, Scopes: caller.Scopes, Extra: object{"value": value}}
	}
	if ctx.Value(valueKey{}) == nil {
		ctx = context.WithValue(ctx, valueKey{}, value)
	}
	return ctx, nil
}

// A savedState is the handler's RequestState.
type savedState struct {
	*state
	Asked []string // the messages of the parked questions, whose keys are their indexes
}

// handle is the tool. It runs the program, or only holds a slot, or is the rival.
func (n *node) handle(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	c := n.cluster
	switch {
	case n != c.nodes[0] && n != c.nodes[1]:
		c.world.complain("ran on the node that only accepts calls")
	case gjson.GetBytes(req.Params.Arguments, "hold").Bool():
		return textResult("held"), c.holdSlot(ctx)
	case gjson.GetBytes(req.Params.Arguments, "rival").Bool():
		return textResult("ran"), c.runRival(ctx)
	case c.path.limited:
		c.rival.submit.Do(func() { c.submitRival(ctx, n) })
	}
	c.running.Store(n)
	if !happened(c.slotsFreed) {
		c.world.complain("ran while every slot was busy")
	}
	if at := c.notBefore.Load(); at != nil && time.Now().Before(at.Truncate(time.Millisecond)) {
		c.world.complain("ran before its time")
	}
	s, err := decodeState(req.Params)
	if err != nil {
		return nil, err
	}

	result, err := execute(ctx, c.program, &liveLibrary{n, req, s.Rounds}, c.world, s)
	if end, ok := errors.AsType[*endOfRound](err); ok {
		if ctx.Err() == nil && c.claimMove(pausePoint(end.name)) {
			time.AfterFunc(10*time.Millisecond, func() { c.move(n) }) // the shortest pause is 50 ms
		}
		return encodeState(s, end.messages)
	} else if err != nil {
		res := new(mcp.CallToolResult)
		res.SetError(err)
		return res, nil
	}
	return textResult(result), nil
}

func encodeState(s *state, messages []string) (*mcp.CallToolResult, error) {
	encoded, err := json.Marshal(savedState{s, messages})
	res := &mcp.CallToolResult{RequestState: string(encoded)}
	if len(messages) > 0 {
		res.InputRequests = mcp.InputRequestMap{}
	}
	for i, message := range messages {
		res.InputRequests[strconv.Itoa(i)] = form(message)
	}
	return res, err
}

func decodeState(params *mcp.CallToolParamsRaw) (*state, error) {
	saved := savedState{state: newState()}
	if params.RequestState == "" {
		return saved.state, nil
	}
	if err := json.Unmarshal([]byte(params.RequestState), &saved); err != nil {
		return nil, fmt.Errorf("the handler got a RequestState that is not its own: %w", err)
	}
	for i, message := range saved.Asked {
		response, ok := params.InputResponses[strconv.Itoa(i)].(*mcp.ElicitResult)
		if !ok {
			return nil, fmt.Errorf("the handler got no answer to %q", message)
		}
		saved.Answers[message] = fmt.Sprint(response.Content["answer"])
	}
	if len(saved.Asked) > 0 {
		saved.Rounds++
	}
	return saved.state, nil
}

func textResult(text string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}
}

func form(message string) *mcp.ElicitParams {
	return &mcp.ElicitParams{Message: message, RequestedSchema: object{
		"type": "object", "properties": object{"answer": object{"type": "string"}},
	}}
}

// A liveLibrary is taskserver, as one run of the handler uses it.
type liveLibrary struct {
	node   *node
	req    *mcp.CallToolRequest
	rounds int
}

func (l *liveLibrary) step(ctx context.Context, _, name string, fn func(context.Context, string) (string, error)) (string, error) {
	if err := l.node.crashError(); err != nil {
		return "", err
	}
	return taskserver.Step(ctx, name, fn)
}

func (l *liveLibrary) handOff(ctx context.Context, result string, enqueue func(context.Context, string) error) error {
	if err := l.node.crashError(); err != nil {
		return err
	}
	c := l.node.cluster
	return taskserver.HandOff(ctx, func(ctx context.Context, taskID, key string) error {
		if err := enqueue(ctx, key); err != nil {
			return err
		}
		time.AfterFunc(c.pace.work, func() {
			// The call may end, and its context with it, before Complete returns.
			if err := taskserver.Outside(c.store, "test", taskID).Complete(context.WithoutCancel(ctx), textResult(result)); err != nil {
				c.world.complain("outside work could not report: %v", err)
			}
		})
		return nil
	})
}

func (l *liveLibrary) ask(ctx context.Context, _, message string) (string, error) {
	if strings.Contains(message, ignoredWord) {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, l.node.cluster.pace.timeout)
		defer cancel()
	}
	response, err := l.req.Session.Elicit(ctx, form(message))
	if err != nil {
		return "", err
	}
	return fmt.Sprint(response.Content["answer"]), nil
}

// read reports a wrong value at once. Returning it would not be enough, since a later round
// reads again, and only the last round's values are in the result.
func (l *liveLibrary) read(ctx context.Context) string {
	c := l.node.cluster
	values := [3]string{}
	values[0], _ = ctx.Value(valueKey{}).(string)
	if extra := l.req.Extra; extra != nil {
		if values[1] = extra.Header.Get(valueHeader); extra.TokenInfo != nil {
			values[2], _ = extra.TokenInfo.Extra["value"].(string)
		}
	}
	stamp := l.rounds
	if c.path.client.hasSession() || c.path.otherCaller {
		stamp = 0 // a session's stamp never changes, and a run never gets another caller's values
	}
	want := fmt.Sprint(region, "/", stamp)
	for _, value := range values {
		if restored := c.path.restore && value == region+"/"+restoredStamp; value != want && !restored {
			c.world.complain("read %q from the context, header and token, not %q", values, want)
			return "wrong"
		}
	}
	return region
}

func (l *liveLibrary) work(ctx context.Context) { chans.Sleep(ctx, l.node.cluster.pace.work) }

func (l *liveLibrary) reach(ctx context.Context, p point) {
	if c := l.node.cluster; ctx.Err() == nil && c.claimMove(p) {
		go c.moveOnceClientCan(l.node)
		select {
		case <-ctx.Done():
		case <-c.ctx.Done():
		}
	}
}
