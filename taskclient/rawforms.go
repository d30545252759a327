package taskclient

import (
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	shim "github.com/mcptasks/mcptasks/internal/sdkshim/client"
	"github.com/mcptasks/mcptasks/internal/wire"
)

// keepSchemas applies Options.RawForms to the questions in the result of ex.
func (s *Session) keepSchemas(res mcp.Result, ex *shim.Exchange) {
	var questions mcp.InputRequestMap
	switch res := res.(type) {
	case *mcp.CallToolResult:
		questions = res.InputRequests
	case *mcp.GetPromptResult:
		questions = res.InputRequests
	case *mcp.ReadResourceResult:
		questions = res.InputRequests
	}
	if s.opts.RawForms && len(questions) > 0 {
		wire.KeepSchemas(questions, []byte(gjson.GetBytes(ex.Result(), "inputRequests").Raw))
	}
}

// rawQuestions returns the task's questions for Options.RawForms. The forms are copies, since
// OnProgress may be reading the task.
func (t *Task) rawQuestions() mcp.InputRequestMap {
	questions := make(mcp.InputRequestMap, len(t.Questions))
	for key, question := range t.Questions {
		if form, ok := question.(*mcp.ElicitParams); ok && form != nil {
			question = new(*form)
		}
		questions[key] = question
	}
	wire.KeepSchemas(questions, t.writtenQuestions)
	return questions
}
