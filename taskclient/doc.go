// Package taskclient makes an MCP client follow tasks.
//
// Use [Connect] in place of [mcp.Client.Connect]. CallTool on the session then
// waits for a tool that runs as a task, puts the task's questions to the
// client's usual handlers, and returns the tool's result:
//
//	session, err := taskclient.Connect(ctx, client, transport, nil)
//	...
//	defer session.Close()
//	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "deploy"})
//
// The session speaks the tasks extension of protocol 2026-07-28, the tasks of
// 2025-11-25, or plain calls, whichever the server offers. Its embedded
// [mcp.ClientSession] behaves the same, so a framework that takes one needs no
// adapter.
//
// To do something else while a task runs, use [Session.Start], keep the task's
// [Handle], and later pass it to [Session.Wait], in any process.
package taskclient
