package wire

import "github.com/modelcontextprotocol/go-sdk/mcp"

// CheckDeclared refuses a kind of question that the client has not said it can
// answer: the protocol forbids asking, and the task would wait for ever.
func CheckDeclared(client *mcp.ClientCapabilities, question mcp.InputRequest) error {
	if client == nil {
		client = new(mcp.ClientCapabilities)
	}
	var declared bool
	var name, settings string
	switch q := question.(type) {
	case *mcp.ElicitParams:
		name, declared = "elicitation", client.Elicitation != nil
		if q != nil && (q.Mode == "url" || q.Mode == "" && q.URL != "") {
			settings, declared = `"url":{}`, declared && client.Elicitation.URL != nil
		} else if declared && client.Elicitation.URL != nil {
			settings, declared = `"form":{}`, client.Elicitation.Form != nil
		}
	case *mcp.ListRootsParams:
		name, declared = "roots", client.RootsV2 != nil
	default:
		name, declared = "sampling", client.Sampling != nil
		if q, _ := question.(*mcp.CreateMessageWithToolsParams); q != nil && (len(q.Tools) > 0 || q.ToolChoice != nil) {
			settings, declared = `"tools":{}`, declared && client.Sampling.Tools != nil
		}
	}
	if declared {
		return nil
	}
	required := `{"` + name + `":{` + settings + `}}`
	return missingCapability("the tool has a question that the client has not declared it can answer: it needs "+required, required)
}
