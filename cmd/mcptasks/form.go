package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A refusal is the action of a person who will not fill in a form.
type refusal string

func (r refusal) Error() string { return string(r) }

// ask puts one question to the person.
func (a *app) ask(ctx context.Context, question *mcp.ElicitParams) (*mcp.ElicitResult, error) {
	a.notef("? %s", strings.TrimSpace(indent(question.Message)))
	if question.URL != "" {
		a.notef("  The server asks you to open: %s", oneLine(question.URL))
	}
	schema, err := decodeSchema(question.RequestedSchema)
	if err != nil {
		return nil, err
	}
	content, err := a.fillIn(ctx, schema)
	if action, refused := errors.AsType[refusal](err); refused {
		return &mcp.ElicitResult{Action: string(action)}, nil
	}
	if question.URL != "" {
		content = nil
	}
	return &mcp.ElicitResult{Action: "accept", Content: content}, err
}

func (a *app) fillIn(ctx context.Context, schema *jsonschema.Schema) (map[string]any, error) {
	content := map[string]any{}
	if len(schema.Properties) == 0 {
		accepted, err := a.askField(ctx, field{name: "Accept?", required: true, schema: &jsonschema.Schema{Type: "boolean"}})
		if accepted == false {
			err = refusal("decline")
		}
		return content, err
	}
	if a.in.terminal {
		a.notef("  (/decline refuses the question, /cancel dismisses it)")
	}
	for _, name := range propertyNames(schema) {
		f := field{name, slices.Contains(schema.Required, name), cmp.Or(schema.Properties[name], new(jsonschema.Schema))}
		value, err := a.askField(ctx, f)
		if err != nil {
			return nil, err
		}
		if value != nil {
			content[name] = value
		}
	}
	return content, nil
}

// askField returns nil for a field that was left out.
func (a *app) askField(ctx context.Context, f field) (any, error) {
	if f.schema.Description != "" {
		a.notef("%s", indent(f.schema.Description))
	}
	for {
		line, err := a.prompt(ctx, "  "+oneLine(f.label())+": ")
		if err != nil {
			return nil, err
		}
		if line == "/decline" || line == "/cancel" {
			return nil, refusal(line[1:])
		}
		value, err := f.read(line)
		if a.in.terminal && strings.Contains(line, "\x1b") { // there is no editor if standard error is redirected
			err = errors.New("the arrow keys do not work here")
		}
		switch {
		case err == nil:
			return value, nil
		case !a.in.terminal: // the next line was written for another field
			return nil, fmt.Errorf("%s: %w", oneLine(f.name), err)
		}
		a.notef("  Try again: %s.", oneLine(err.Error()))
	}
}

// A field is one property of a form.
type field struct {
	name     string
	required bool
	schema   *jsonschema.Schema
}

func (f field) label() string {
	var hints []string
	switch options := choices(cmp.Or(f.schema.Items, f.schema)); {
	case f.schema.Type == "array":
		hints = append(hints, "any of "+options.String()+", with commas between")
	case len(options) > 0:
		hints = append(hints, options.String())
	case f.schema.Type == "boolean":
		hints = append(hints, "y/n")
	case f.schema.Type == "number", f.schema.Type == "integer":
		hints = append(hints, f.schema.Type)
	case f.schema.Format != "":
		hints = append(hints, f.schema.Format)
	}
	if f.schema.Default != nil {
		hints = append(hints, "default "+string(f.schema.Default))
	} else if !f.required {
		hints = append(hints, "optional")
	}
	label := cmp.Or(f.schema.Title, f.name)
	if len(hints) > 0 {
		label += " [" + strings.Join(hints, "; ") + "]"
	}
	return label
}

func (f field) read(line string) (value any, err error) {
	switch {
	case line == "" && f.schema.Default != nil:
		err = json.Unmarshal(f.schema.Default, &value)
		return value, err
	case line == "" && f.required:
		return nil, errors.New("an answer is required")
	case line == "":
		return nil, nil
	}
	if value, err = parseValue(f.schema, line); err != nil {
		return nil, err
	}
	rules, err := f.schema.Resolve(nil)
	if err != nil {
		return nil, err
	}
	if err := rules.Validate(value); err != nil {
		return nil, errors.New(strings.TrimPrefix(err.Error(), "validating root: "))
	}
	return value, nil
}

func parseValue(schema *jsonschema.Schema, text string) (any, error) {
	if options := choices(schema); len(options) > 0 {
		return options.pick(text)
	}
	switch schema.Type {
	case "boolean":
		return parseYesNo(text)
	case "integer":
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return nil, errors.New("give a whole number, such as 12")
		}
		return n, nil
	case "number":
		n, err := strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			return nil, errors.New("give a number, such as 1.5")
		}
		return n, nil
	case "array":
		var values []any
		for item := range strings.SplitSeq(text, ",") {
			value, err := parseValue(cmp.Or(schema.Items, new(jsonschema.Schema)), strings.TrimSpace(item))
			if err != nil {
				return nil, err
			}
			values = append(values, value)
		}
		return values, nil
	}
	return text, nil
}

type choice struct {
	value       any
	text, title string
}

type choiceList []choice

func choices(schema *jsonschema.Schema) (list choiceList) {
	for _, value := range schema.Enum {
		list = append(list, choice{value: value, text: fmt.Sprint(value)})
	}
	for _, option := range slices.Concat(schema.OneOf, schema.AnyOf) {
		if option != nil && option.Const != nil {
			list = append(list, choice{*option.Const, fmt.Sprint(*option.Const), option.Title})
		}
	}
	return list
}

func (list choiceList) String() string {
	names := make([]string, len(list))
	for i, c := range list {
		if names[i] = c.text; c.title != "" {
			names[i] += " (" + c.title + ")"
		}
	}
	return strings.Join(names, " | ")
}

func (list choiceList) pick(text string) (any, error) {
	i := slices.IndexFunc(list, func(c choice) bool { return c.text == text })
	if i < 0 {
		i = slices.IndexFunc(list, func(c choice) bool {
			return strings.EqualFold(c.text, text) || c.title != "" && strings.EqualFold(c.title, text)
		})
	}
	if i < 0 {
		return nil, fmt.Errorf("choose from %s", list)
	}
	return list[i].value, nil
}
