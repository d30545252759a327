package main

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"
)

func (a *app) toolsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "tools [URL] [-- COMMAND...]",
		Short: "List a server's tools",
		Long:  "List a server's tools. Optional arguments are in brackets; --json has the full schemas.\n\n" + serverHelp,
		Example: `  mcptasks tools http://localhost:8080/mcp
  mcptasks tools -- npx some-server`,
	}
	flags := a.addClientFlags(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		t, rest, err := flags.target(cmd, args)
		if err != nil {
			return err
		} else if len(rest) > 0 {
			return usagef("tools takes a server, and nothing after it")
		}
		var tools []*mcp.Tool
		err = a.withClient(cmd.Context(), flags, t, func(ctx context.Context, c *client) (err error) {
			tools, err = c.tools(ctx)
			return err
		})
		if err != nil {
			return err
		}
		return a.print(tools, func(p *page) {
			rows := [][]string{{"TOOL", "ARGUMENTS", "DESCRIPTION"}}
			for _, tool := range tools {
				rows = append(rows, []string{tool.Name, shorten(argumentNames(tool), 50), shorten(tool.Description, 100)})
			}
			p.table(rows)
		})
	}
	return cmd
}

func (c *client) tools(ctx context.Context) ([]*mcp.Tool, error) {
	tools := []*mcp.Tool{}
	err := c.server.WithSession(ctx, func(ctx context.Context, session *mcp.ClientSession) error {
		for tool, err := range session.Tools(ctx, nil) {
			if err != nil {
				return err
			}
			if c.target.offers(tool.Name) {
				tools = append(tools, tool)
			}
		}
		return nil
	})
	return tools, err
}

func argumentNames(tool *mcp.Tool) string {
	schema, err := decodeSchema(tool.InputSchema)
	if err != nil {
		return "?"
	}
	names := propertyNames(schema)
	for i, name := range names {
		if !slices.Contains(schema.Required, name) {
			names[i] = "[" + name + "]"
		}
	}
	return strings.Join(names, " ")
}

func decodeSchema(received any) (*jsonschema.Schema, error) {
	schema := new(jsonschema.Schema)
	if received == nil {
		return schema, nil
	}
	data, err := json.Marshal(received)
	if err != nil {
		return nil, err
	}
	return schema, json.Unmarshal(data, schema)
}

// propertyNames puts the required ones first, in the schema's order, and then the
// rest by name. The SDK does not keep the order of the properties themselves.
func propertyNames(schema *jsonschema.Schema) (names []string) {
	rest := maps.Clone(schema.Properties)
	for _, name := range schema.Required {
		if _, ok := rest[name]; ok {
			names = append(names, name)
			delete(rest, name)
		}
	}
	return append(names, slices.Sorted(maps.Keys(rest))...)
}
