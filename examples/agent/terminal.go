package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"unicode"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/taskclient"
)

// A terminal is the person at the keyboard.
type terminal struct {
	lines  chan string
	asking sync.Mutex // one question at a time

	mu  sync.Mutex
	out io.Writer
}

func newTerminal(in io.Reader, out io.Writer) *terminal {
	t := &terminal{lines: make(chan string), out: out}
	go func() { // a read cannot be cancelled, so this lasts until the input ends
		defer close(t.lines)
		for scanner := bufio.NewScanner(in); scanner.Scan(); {
			t.lines <- strings.TrimSpace(scanner.Text())
		}
	}()
	return t
}

// printable keeps a server's or model's text from controlling the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r == '\n' || r == '\t' || unicode.IsGraphic(r) {
			return r
		}
		return unicode.ReplacementChar
	}, text)
}

func (t *terminal) say(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	fmt.Fprintln(t.out, printable(fmt.Sprintf(format, args...)))
}

// read returns "" once the input or ctx has ended.
func (t *terminal) read(ctx context.Context) string {
	select {
	case line := <-t.lines:
		return line
	case <-ctx.Done():
		return ""
	}
}

func (t *terminal) confirm(ctx context.Context, question string) bool {
	t.say("%s [y/N]", question)
	return slices.Contains([]string{"y", "yes"}, strings.ToLower(t.read(ctx)))
}

func (t *terminal) approve(ctx context.Context, tool *agenttools.Tool, arguments json.RawMessage) (bool, error) {
	t.asking.Lock()
	defer t.asking.Unlock()
	return t.confirm(ctx, fmt.Sprintf("Run %s with %s?", tool.Name, arguments)), nil
}

func (t *terminal) showProgress(_ context.Context, tool *agenttools.Tool, task *taskclient.Task) {
	if task.Status == taskclient.Working && task.Message != "" {
		t.say("  %s: %s", tool.Name, task.Message)
	}
}

// answer asks for each field of a form. Leaving a required one blank declines.
func (t *terminal) answer(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
	var form jsonschema.Schema
	data, err := json.Marshal(req.Params.RequestedSchema)
	if err == nil {
		err = json.Unmarshal(data, &form)
	}
	if err != nil {
		return nil, err
	}
	t.asking.Lock()
	defer t.asking.Unlock()
	t.say("%s", req.Params.Message)
	if len(form.Properties) == 0 && !t.confirm(ctx, "Accept?") {
		return &mcp.ElicitResult{Action: "decline"}, ctx.Err()
	}
	content := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(form.Properties)) {
		value, err := t.readField(ctx, name, form.Properties[name])
		switch {
		case err != nil:
			return nil, err
		case value != nil:
			content[name] = value
		case slices.Contains(form.Required, name):
			return &mcp.ElicitResult{Action: "decline"}, nil
		}
	}
	return &mcp.ElicitResult{Action: "accept", Content: content}, nil
}

// readField asks until the value fits, or is blank. A value that is not a string is typed as JSON.
func (t *terminal) readField(ctx context.Context, name string, field *jsonschema.Schema) (any, error) {
	rules, err := field.Resolve(nil)
	if err != nil {
		return nil, err
	}
	hint := field.Type
	if field.Enum != nil {
		hint = fmt.Sprint("one of ", field.Enum)
	}
	for {
		t.say("%s (%s):", name, hint)
		line := t.read(ctx)
		if line == "" {
			return nil, ctx.Err()
		}
		var value any = line
		if field.Type != "string" {
			_ = json.Unmarshal([]byte(line), &value) // what is not JSON stays a string, and fails below
		}
		err := rules.Validate(value)
		if err == nil {
			return value, nil
		}
		t.say("That does not fit: %v", err)
	}
}
