// Package taskserver turns the long tools of an MCP server into durable tasks.
//
// Make one [Runtime] on a store, register tools with [AddTool] in place of
// mcp.AddTool, call [Runtime.Start], and serve through [Runtime.Handler] or
// [Runtime.Run]. Handlers stay ordinary SDK handlers: they report progress, ask
// questions in either style, and stop when their context ends.
//
// Each task belongs to the user who started it, and to anyone else does not
// exist. Any node on the same store serves any request for it.
//
// One tool serves clients of the 2026-07-28 tasks extension, of the 2025-11-25
// tasks, and of neither.
//
// # Terms
//
//   - The host is your program, and a node is one running process of it. The nodes that
//     share a store and the name given to [New] are a service.
//   - A task is a tool call that is stored, so that its client can leave and come back.
//   - A question is an elicitation, sampling or roots request from a tool to its client. A
//     handler either blocks on it, as with req.Session.Elicit, or returns it in InputRequests
//     and is called again with the answer. Each such call of the handler is a round.
//   - A run is one execution of a handler, from its first line. A task has more than one if
//     it has rounds, or if it is resumed after a crash, a shutdown or a long wait.
//   - A run starts from the store if its task had to wait, or has run before. The request
//     that made the task may be gone by then, with its credentials; see Options.Restore.
//   - A replay is a later run's passing through the steps, questions and waits of an earlier
//     one. Each returns what was recorded, and does nothing again; see [Step].
//   - A tool is re-runnable if it is safe to run again after being cut off midway; see
//     ToolOptions.Rerunnable.
package taskserver
