// Package wire holds the names and JSON shapes of both generations of MCP
// tasks: the extension of protocol 2026-07-28, and the legacy utility of
// 2025-11-25. Servers and clients share it.
package wire

// The protocol versions that have tasks.
const (
	ExtensionVersion = "2026-07-28"
	LegacyVersion    = "2025-11-25"
)

// Extension is the capability key of the tasks extension.
const Extension = "io.modelcontextprotocol/tasks"

// Methods.
const (
	MethodCallTool   = "tools/call"
	MethodListTools  = "tools/list"
	MethodInitialize = "initialize"
	MethodDiscover   = "server/discover"
	MethodListen     = "subscriptions/listen"

	MethodGet    = "tasks/get"
	MethodCancel = "tasks/cancel"
	MethodUpdate = "tasks/update" // extension only
	MethodResult = "tasks/result" // legacy only
	MethodList   = "tasks/list"   // legacy only

	MethodElicit = "elicitation/create"
	MethodSample = "sampling/createMessage"
	MethodRoots  = "roots/list"

	NotifyProgress     = "notifications/progress"
	NotifyListening    = "notifications/subscriptions/acknowledged"
	NotifyTask         = "notifications/tasks"        // extension only
	NotifyLegacyStatus = "notifications/tasks/status" // legacy only
)

// Values of a result's resultType on the extension.
const (
	ResultComplete = "complete"
	ResultTask     = "task"
)

// HTTP headers.
const (
	HeaderVersion = "Mcp-Protocol-Version"
	HeaderSession = "Mcp-Session-Id"
	HeaderMethod  = "Mcp-Method"
	HeaderName    = "Mcp-Name"
)

// Keys in _meta.
const (
	// MetaRelatedTask ties a legacy message to its task: {"taskId": ID}.
	MetaRelatedTask = "io.modelcontextprotocol/related-task"

	// MetaProgress holds a [Progress] in tasks/get results and task notifications.
	MetaProgress = "io.github.mcptasks/progress"

	// MetaIdempotencyKey, a string of up to [MaxIdempotencyKey] bytes in a
	// tools/call, makes a repeat of the call return the same task.
	MetaIdempotencyKey = "io.github.mcptasks/idempotencyKey"

	// MetaDeduplicated is true in a tool whose task is always stored before its
	// handler runs, so that a task call with an idempotency key is safe to repeat.
	MetaDeduplicated = "io.github.mcptasks/deduplicated"
)

// MaxIdempotencyKey is the longest idempotency key, in bytes.
const MaxIdempotencyKey = 256

// Progress is how far a task has come. Total is zero when unknown.
type Progress struct {
	Progress float64 `json:"progress"`
	Total    float64 `json:"total,omitempty"`
}
