package main

import (
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// printResult saves a result's files and prints it. A file that cannot be saved does not
// lose the rest, since the call may not be safe to repeat.
func (c toolCall) printResult(ctx context.Context, result *mcp.CallToolResult) error {
	saved, saveErr := c.save(ctx, result)
	if err := c.print(result, func(p *page) { describeResult(p, result, saved) }); err != nil {
		return errors.Join(saveErr, err)
	}
	if result.IsError {
		return exitError{exitTaskFailed, errors.Join(errors.New("the tool reported an error"), saveErr)}
	} else if saveErr != nil {
		return exitError{exitFailure, saveErr}
	}
	return nil
}

// describeResult gives the paths in saved in place of the content at those indexes.
func describeResult(p *page, result *mcp.CallToolResult, saved map[int][]string) {
	line := func(text string) { p.printf("%s\n", strings.TrimSuffix(text, "\n")) }
	binary := func(kind string, data []byte) {
		p.printf("[%s, %d bytes: use --save or --json]\n", oneLine(kind), len(data))
	}
	for i, content := range result.Content {
		if paths := saved[i]; paths != nil {
			line(strings.Join(paths, "\n"))
			continue
		}
		switch c := content.(type) {
		case *mcp.TextContent:
			line(c.Text)
		case *mcp.ImageContent:
			binary(c.MIMEType, c.Data)
		case *mcp.AudioContent:
			binary(c.MIMEType, c.Data)
		case *mcp.ResourceLink:
			line(c.URI)
		default:
			encoded, _ := json.Marshal(c) // it was decoded from JSON
			line(string(encoded))
		}
	}
	if len(result.Content) == 0 && result.StructuredContent != nil {
		encoded, _ := json.Marshal(result.StructuredContent)
		line(string(encoded))
	}
}
