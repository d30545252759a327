package agenttools

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
)

// Options configures a [Collection]. The zero value of each field is its default.
//
// Options name tools as the server does. A name that the server has never
// listed is an error, so that a misspelling cannot switch a rule off.
type Options struct {
	// Select keeps only these tools. Nil keeps all, and an empty list none.
	Select []string
	// Exclude leaves these tools out.
	Exclude []string
	// Filter is asked about each tool that is left, at each listing, and keeps
	// those for which it returns true.
	Filter func(*Tool) bool
	// Rename gives tools other names for the model.
	Rename map[string]string
	// Prefix goes before every name, renamed or not.
	Prefix string
	// Kinds overrides the kinds of tools.
	Kinds map[string]Kind
	// Approval says which calls a person must approve.
	Approval Approval

	// Background makes a call that becomes a task return its handle at once,
	// and adds tools with which the model waits for it and cancels it.
	Background bool
	// OnProgress is called at each change in a call's status or progress. It should return quickly.
	OnProgress func(ctx context.Context, tool *Tool, task *taskclient.Task)
	// OnOutput gets the lines that a task's tool writes, each once and before the call's
	// result. See [taskclient.CallOptions].
	OnOutput func(ctx context.Context, tool *Tool, next taskclient.Handle, lines []string)
	// MaxResultBytes cuts a longer result, and marks where. Default no limit.
	MaxResultBytes int

	// Prompt is the text for [Collection.Prompt].
	Prompt Prompt

	// Client configures the SDK's client. Its ElicitationHandler gets the
	// questions that tools ask.
	Client *mcp.ClientOptions
	// Implementation is how the client introduces itself.
	Implementation *mcp.Implementation
	// Setup is given each new client before it connects, to add roots or middleware.
	Setup func(*mcp.Client)
	// Tasks configures how tasks are followed, the protocol version and the message log.
	Tasks *taskclient.Options

	// ConnectTimeout bounds starting the server and the handshake, and again listing
	// its tools. The default of a minute lets a launcher download its package.
	ConnectTimeout time.Duration
	// PerCall opens a connection for each call, and closes it afterwards.
	PerCall bool
	// IdleTimeout closes a connection that has gone unused this long. By default
	// that is 10 minutes with [HTTP.Credentials], and otherwise never.
	IdleTimeout time.Duration
	// FollowListChanges lists the tools again when the server says that they have
	// changed, and in case that notice is lost, when the list is a minute old.
	FollowListChanges bool

	// Logger gets connections and failures, and never arguments or results.
	// Default [slog.Default].
	Logger *slog.Logger
}

// Approval says which calls a person must approve, and how to ask.
type Approval struct {
	// Tools need approval, whatever the server says of them.
	Tools []string
	// Destructive adds every tool that is not marked read-only or
	// non-destructive. A tool that has once needed approval always will, even if
	// the server changes its marks.
	Destructive bool
	// Ask reports whether a call may go ahead, and must return when ctx ends.
	// Without it, calls that need approval fail with [ErrNotApproved].
	Ask func(ctx context.Context, tool *Tool, arguments json.RawMessage) (bool, error)
}

// A Kind says what a tool does to the world.
type Kind string

// The kinds. A tool with the read-only hint is KindRead, and any other is
// KindNone, unless [Options.Kinds] says otherwise.
const (
	KindNone Kind = "none"
	KindRead Kind = "read"
	KindEdit Kind = "edit"
)
