package agenttools_test

import (
	"context"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/internal/fixture"
)

func TestFileAndOptionsNarrowTheTools(t *testing.T) {
	t.Parallel()
	url := fixture.NewServer(t).URL
	for _, c := range []struct {
		filter string
		opts   agenttools.Options
		want   string
	}{
		{`"disabledTools": ["cr*", "gone"]`, agenttools.Options{}, "broken chart_draw deploy slow"},
		{`"includeTools": ["deploy", "slow", "gone"], "excludeTools": ["slow"]`, agenttools.Options{}, "deploy"},
		{`"includeTools": []`, agenttools.Options{}, ""},
		{`"excludeTools": ["slow"]`, agenttools.Options{Select: []string{"slow", "deploy"}}, "deploy"},
		{``, agenttools.Options{Exclude: []string{"chart.draw", "slow"}}, "broken crash deploy"},
		{``, agenttools.Options{Exclude: []string{"deploy"}, Filter: func(t *agenttools.Tool) bool { return t.Description != "" }}, "chart_draw"},
	} {
		servers, err := agenttools.ParseConfig(fmt.Appendf(nil, `{"mcpServers": {"ci": {"url": %q, %s}}}`, url, c.filter), nil)
		if err != nil {
			t.Fatal(err)
		}
		collection := agenttools.New("ci", servers["ci"], &c.opts)
		defer collection.Close()
		tools, err := collection.Tools(t.Context())
		if got := names(tools); got != c.want || err != nil {
			t.Errorf("%s: got %q, %v; want %q", c.filter, got, err, c.want)
		}
	}
	misspelt := agenttools.New("ci", &agenttools.HTTP{URL: url}, &agenttools.Options{Exclude: []string{"deplyo"}})
	defer misspelt.Close()
	failsWith(t, misspelt.Connect(t.Context()), "Exclude", "deplyo")
}

func TestServerAndApproverGetTheServersPropertyNames(t *testing.T) {
	t.Parallel()
	var approved string
	server := mcp.NewServer(&mcp.Implementation{Name: "api"}, nil)
	server.AddTool(&mcp.Tool{Name: "list", InputSchema: json.RawMessage(`{"type":"object","properties":{"page[size]":{"type":"integer"}}}`)},
		func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return fixture.Text(string(req.Params.Arguments)), nil
		})
	c := agenttools.New("api", inMemory(server, nil), &agenttools.Options{Approval: agenttools.Approval{
		Tools: []string{"list"},
		Ask: func(_ context.Context, _ *agenttools.Tool, arguments json.RawMessage) (bool, error) {
			approved = string(arguments)
			return true, nil
		},
	}})
	defer c.Close()
	tools, err := c.Tools(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	equal(t, tools[0].Schema["properties"].(map[string]any)["page_size"] != nil, true)
	res, err := tools.Call(t.Context(), "list", json.RawMessage(`{"page_size":5}`))
	if err != nil {
		t.Fatal(err)
	}
	equal(t, agenttools.Text(res), `{"page[size]":5}`)
	equal(t, approved, `{"page[size]":5}`)
}
