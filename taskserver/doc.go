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
package taskserver
