package main

import (
	"cmp"
	"fmt"
)

// printRequests shows how to start and follow a task with nothing but curl.
func printRequests(url, token string) {
	curl := func(method, name, params string) string {
		return fmt.Sprintf(`curl -sS '%s' -H "Authorization: Bearer %s" \
  -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' \
  -H 'Mcp-Protocol-Version: 2026-07-28' -H 'Mcp-Method: %s' -H "Mcp-Name: %s" \
  -d '{"jsonrpc":"2.0","id":1,"method":"%[3]s","params":{%[5]s,"_meta":{
    "io.modelcontextprotocol/protocolVersion":"2026-07-28",
    "io.modelcontextprotocol/clientCapabilities":{"extensions":{"io.modelcontextprotocol/tasks":{}}}}}}'`,
			url, cmp.Or(token, "$JWT"), method, name, params)
	}
	fmt.Printf(`Serving MCP at %s

Start a task:

%s

Set ID to the taskId in the reply, then see its progress and result:

%s

Or use the mcptasks command, which also puts a task's questions to you:

mcptasks call --token "%s" %[1]s deploy '{"service":"api","version":"1.2"}'

Stop the server with Ctrl-C. Its tasks are still there when it starts again.
`, url,
		curl("tools/call", "export_report", `"name":"export_report","arguments":{"year":2026}`),
		curl("tasks/get", "$ID", `"taskId":"'"$ID"'"`), cmp.Or(token, "$JWT"))
}
