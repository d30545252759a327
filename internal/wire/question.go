package wire

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
)

// QuestionKey is the key in inputRequests of a task's question number n.
func QuestionKey(n int) string { return "q" + strconv.Itoa(n) }

// The SDK encodes and decodes questions and answers only as maps.
const onlyKey = "q"

// EncodeQuestion returns a value of inputRequests. Equal questions give equal bytes.
func EncodeQuestion(q mcp.InputRequest) ([]byte, error) {
	var encoded map[string]json.RawMessage
	if err := recode(mcp.InputRequestMap{onlyKey: q}, &encoded); err != nil {
		return nil, err
	}
	// Refuse now what nobody could answer later.
	decoded, err := DecodeQuestion(encoded[onlyKey])
	if form, ok := decoded.(*mcp.ElicitParams); ok {
		_, err = answerSchema(form)
	}
	return encoded[onlyKey], err
}

// DecodeQuestion is the inverse of [EncodeQuestion]. A form's schema stays as it was written.
func DecodeQuestion(data []byte) (mcp.InputRequest, error) {
	var questions mcp.InputRequestMap
	written := inMap(data)
	err := questions.UnmarshalJSON(written)
	KeepSchemas(questions, written)
	return questions[onlyKey], err
}

// KeepSchemas is [KeepSchema] for each form among questions, which were decoded from written.
func KeepSchemas(questions mcp.InputRequestMap, written []byte) {
	for key, question := range gjson.ParseBytes(written).Map() {
		if form, ok := questions[key].(*mcp.ElicitParams); ok {
			KeepSchema(form, []byte(question.Get("params").Raw))
		}
	}
}

// KeepSchema gives a form the schema in the params that it was decoded from, as a
// [json.RawMessage]. The SDK decodes that into a map, which loses the order of the fields.
func KeepSchema(form *mcp.ElicitParams, params []byte) {
	if schema := gjson.GetBytes(params, "requestedSchema"); form != nil && schema.IsObject() {
		form.RequestedSchema = json.RawMessage(schema.Raw)
	}
}

// DecodeAnswer reads a value of inputResponses as the SDK would.
func DecodeAnswer(data []byte) (mcp.InputResponse, error) {
	var answers mcp.InputResponseMap
	if err := answers.UnmarshalJSON(inMap(data)); err != nil {
		if cause := errors.Unwrap(err); cause != nil {
			return nil, cause // without the made-up key
		}
		return nil, err
	}
	return answers[onlyKey], nil
}

func inMap(value []byte) []byte { return fmt.Appendf(nil, `{%q:%s}`, onlyKey, value) }

// CheckAnswer reports why answer cannot be the answer to question.
func CheckAnswer(question, answer []byte) error {
	q, err := DecodeQuestion(question)
	if err != nil {
		return err
	}
	a, err := DecodeAnswer(answer)
	if err != nil {
		return err
	}
	switch q := q.(type) {
	case *mcp.ElicitParams:
		if a, ok := a.(*mcp.ElicitResult); ok {
			return checkElicited(q, a)
		}
	case *mcp.CreateMessageWithToolsParams:
		if _, ok := a.(*mcp.CreateMessageWithToolsResult); ok {
			return nil
		}
	case *mcp.ListRootsParams:
		if a, ok := a.(*mcp.ListRootsResult); ok && !slices.Contains(a.Roots, nil) {
			return nil
		}
	}
	return fmt.Errorf("it is not a result of %s", questionMethod(q))
}

// questionMethod returns the method that asks q.
func questionMethod(q mcp.InputRequest) string {
	switch q.(type) {
	case *mcp.ElicitParams:
		return MethodElicit
	case *mcp.ListRootsParams:
		return MethodRoots
	}
	return MethodSample
}

func checkElicited(q *mcp.ElicitParams, a *mcp.ElicitResult) error {
	switch a.Action {
	case "decline", "cancel":
		return nil
	case "accept":
		schema, err := answerSchema(q)
		if err != nil || schema == nil {
			return err
		}
		if a.Content == nil {
			a.Content = map[string]any{}
		}
		if err := schema.Validate(a.Content); err != nil {
			return fmt.Errorf("its content does not match the requested schema: %.500s", err.Error())
		}
		return nil
	}
	return errors.New(`its action must be "accept", "decline" or "cancel"`)
}

func answerSchema(q *mcp.ElicitParams) (*jsonschema.Resolved, error) {
	if q.RequestedSchema == nil {
		return nil, nil
	}
	var schema jsonschema.Schema
	var resolved *jsonschema.Resolved
	err := recode(WithGoPatterns(q).RequestedSchema, &schema)
	if err == nil {
		resolved, err = schema.Resolve(nil)
	}
	if err != nil {
		return nil, fmt.Errorf("the requested schema is invalid: %w", err)
	}
	return resolved, nil
}

// WithGoPatterns returns q, or a copy whose schema lacks the patterns that Go cannot
// compile. JSON Schema has ECMAScript's patterns, with lookaheads and backreferences,
// and Go's validator refuses every answer to a schema that has one. Whoever asked
// the question is left to check those.
func WithGoPatterns(q *mcp.ElicitParams) *mcp.ElicitParams {
	var schema any
	// A schema that does not encode is reported by whoever validates it.
	if q == nil || recode(q.RequestedSchema, &schema) != nil || !dropForeignPatterns(schema) {
		return q
	}
	relaxed := *q
	relaxed.RequestedSchema = schema
	return &relaxed
}

// dropForeignPatterns reports whether it changed schema. A form's values are never
// objects, so each string under the key "pattern" is the keyword.
func dropForeignPatterns(schema any) (dropped bool) {
	switch schema := schema.(type) {
	case []any:
		for _, child := range schema {
			dropped = dropForeignPatterns(child) || dropped
		}
	case map[string]any:
		if pattern, ok := schema["pattern"].(string); ok {
			if _, err := regexp.Compile(pattern); err != nil {
				delete(schema, "pattern")
				dropped = true
			}
		}
		for _, child := range schema {
			dropped = dropForeignPatterns(child) || dropped
		}
	}
	return dropped
}

func recode(from, to any) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}
