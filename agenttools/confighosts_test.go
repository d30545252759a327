package agenttools_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
)

// logged returns options whose log goes to the buffer.
func logged(opts agenttools.ConfigOptions) (*agenttools.ConfigOptions, *testlog.Buffer) {
	log := new(testlog.Buffer)
	opts.Logger = log.Logger()
	return &opts, log
}

func TestEachHostsFile(t *testing.T) {
	t.Parallel()
	const shop, address = "/srv/shop", "https://example.com/mcp"
	type (
		servers = map[string]agenttools.Server
		strs    = map[string]string
	)
	for host, c := range map[string]struct {
		want servers
		says []string // one for each line of the log
	}{
		"claude-desktop": {want: servers{
			"files": &agenttools.Command{Path: `C:\Program Files\nodejs\npx.cmd`, Args: []string{"-y", "server-filesystem", `C:\Users\me\Café`}, Dir: shop},
			"bridge": &agenttools.Command{
				Path: "npx", Args: []string{"mcp-remote", address, "--header", "Authorization:${AUTH}"}, Env: strs{"AUTH": "Bearer pa$$word$HOME"}, Dir: shop,
			},
		}},
		"claude-code": {
			servers{"notes": &agenttools.Command{Path: "notes-for-shop", Dir: shop}, "tracker": &agenttools.HTTP{URL: address}},
			[]string{"=drafts project=/srv/blog", "=browser by=disabledMcpServers", `=tracker keys="[headersHelper oauth]"`},
		},
		"claude-plugin": {want: servers{
			"search": &agenttools.Command{Path: shop + "/bin/search", Dir: shop}, "events": &agenttools.HTTP{URL: "https://example.com/events", SSE: true},
		}},
		"vscode": {servers{
			"orders": &agenttools.Command{
				Path: "/home/me/bin/orders", Args: []string{shop + "/data", "shop", "/home/me/cache", "eu"}, Dir: shop + "/tools", Env: strs{"PORT": "8080"},
			},
			"tracker": &agenttools.HTTP{URL: address, Header: strs{"X-Key": "typed"}},
		}, []string{"=orders keys=[dev]"}},
		"cursor": {servers{
			"browser": &agenttools.Command{Path: "npx", Args: []string{"-y", "browser@latest"}, Env: strs{"PROFILE": "/home/me/profile"}, Dir: shop},
			"tracker": &agenttools.HTTP{URL: address},
		}, []string{"=tracker keys=[auth]"}},
		"windsurf": {
			servers{"tracker": &agenttools.HTTP{URL: address, Header: strs{"X-Key": "k"}, Tools: agenttools.ToolFilter{Exclude: []string{"delete_issue"}}}},
			[]string{"=browser by=disabled"},
		},
		"cline": {servers{
			"events":  &agenttools.HTTP{URL: "https://example.com/events", SSE: true},
			"tracker": &agenttools.HTTP{URL: "https://example.com/sse"},
			"notes":   &agenttools.Command{Path: "notes", Dir: shop},
			"search":  &agenttools.Command{Path: "search", Args: []string{"--all"}, Dir: shop},
		}, []string{"=tracker keys=[timeout]", "=notes keys=[autoApprove]"}},
		"gemini": {servers{
			"orders": &agenttools.Command{
				Path: "orders", Args: []string{"--key=k", "$1"}, Env: strs{"KEY": "k"}, Dir: shop,
				Tools: agenttools.ToolFilter{Include: []string{"list", "refund"}, Exclude: []string{"refund"}},
			},
			"tracker": &agenttools.HTTP{URL: "https://example.com/sse", Header: strs{"Authorization": "Bearer k"}},
		}, []string{"=browser by=mcp.excluded", "=notes by=mcp.allowed"}},
	} {
		opts, log := logged(agenttools.ConfigOptions{Workspace: shop, Lookup: configOptions.Lookup})
		got, err := agenttools.LoadConfig("testdata/hosts/"+host+".json", opts)
		if diff := cmp.Diff(c.want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", host, err, diff)
		}
		if !slices.EqualFunc(slices.Collect(strings.Lines(log.String())), c.says, strings.Contains) {
			t.Errorf("%s: the log is\n%swant lines with %q", host, log, c.says)
		}
	}
}

// homeWith makes a home directory with the files, and returns it.
func homeWith(t *testing.T, files map[string]string) string {
	home := t.TempDir()
	t.Setenv("HOME", home)
	for name, text := range files {
		path := filepath.Join(home, name)
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if err == nil {
			err = os.WriteFile(path, []byte(strings.ReplaceAll(text, "HOME", home)), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return home
}

func TestSwitchesInTheHostsOtherFiles(t *testing.T) {
	const list = `{"mcpServers": {"a": {"command": "x"}, "b": {"command": "x"}, "c": {"command": "x"}, "d": {"command": "x"}}}`
	home := homeWith(t, map[string]string{
		"repo/.git/HEAD":                        "",
		"repo/shop/.mcp.json":                   list,
		".claude.json":                          `{"projects": {"HOME/repo": {"disabledMcpServers": ["a"]}, "HOME": {"disabledMcpServers": ["d"]}}}`,
		"repo/shop/.claude/settings.local.json": `{"disabledMcpjsonServers": ["b"], "permissions": {"deny": ["Bash(rm:*)", "mcp__c", "mcp__d__drop"]}}`,

		"repo/shop/.gemini/settings.json":    list,
		".gemini/settings.json":              `{"mcp": {"excluded": ["a", "c"]}, "tools": {"exclude": ["mcp_d_drop"]}}`,
		".gemini/mcp-server-enablement.json": `{"b": {"enabled": false}, "d": {"enabled": true}}`,

		"broken/.mcp.json":             list,
		"broken/.claude/settings.json": `{"disabledMcpjsonServers": "a"}`,
	})
	opts, _ := logged(agenttools.ConfigOptions{})
	shop := filepath.Join(home, "repo", "shop")
	got, err := agenttools.LoadConfig(filepath.Join(shop, ".mcp.json"), opts)
	want := map[string]agenttools.Server{"d": &agenttools.Command{Path: "x", Dir: shop, Tools: agenttools.ToolFilter{Exclude: []string{"drop"}}}}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("Claude Code: %v\n%s", err, diff)
	}
	got, err = agenttools.LoadConfig(filepath.Join(shop, ".gemini", "settings.json"), opts)
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("Gemini CLI: %v\n%s", err, diff)
	}
	got, err = agenttools.LoadConfig(filepath.Join(home, "broken", ".mcp.json"), opts)
	failsWith(t, err, "settings.json", "disabledMcpjsonServers", "a list of strings")
	equal(t, len(got), 0)
}

func TestFilesThatAnEntryReads(t *testing.T) {
	home := homeWith(t, map[string]string{
		"shop/.vscode/mcp.json": `{"servers": {
			"a": {"command": "x", "envFile": "${workspaceFolder}/.env", "env": {"OWN": "entry", "KEY": "${file:~/key}"}},
			"b": {"command": "x", "envFile": "bad.env"}}}`,
		"shop/.env":    "\ufeff# Shop\r\nexport OWN=file\r\nPASSWORD=pa$WORD # mine\r\nQUOTED=\"a b\"",
		"shop/bad.env": "TOKEN=\"hunter2",
		"key":          "k\n",
	})
	got, err := agenttools.LoadConfig(filepath.Join(home, "shop/.vscode/mcp.json"), nil)
	want := map[string]agenttools.Server{"a": &agenttools.Command{
		Path: "x", Dir: filepath.Join(home, "shop"), Env: map[string]string{"OWN": "entry", "KEY": "k", "PASSWORD": "pa$WORD", "QUOTED": "a b"},
	}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	failsWith(t, err, `server "b"`, "bad.env has a line")
	equal(t, strings.Contains(err.Error(), "hunter2"), false)
}

func TestNothingIsPassedOverInSilence(t *testing.T) {
	t.Parallel()
	for config, want := range map[string]string{
		``:                    "no MCP servers",
		`{"preferences": {}}`: "no MCP servers",
		`{"mcpServers": {}, "outside": {"command": "x"}}`:                   "keys=[outside]",
		`{"mcpServers": {}, "mcp": {"serverCommand": "x"}}`:                 "mcp.serverCommand",
		`{"servers": {"s": {"command": "x", "disable": true}}}`:             "keys=[disable]",
		`{"servers": {"s": {"url": "http://h", "env": {"A": "b"}}}}`:        "keys=[env]",
		`{"servers": {"s": {"command": "x", "env": {"A": "$UNSET"}}}}`:      "key=A",
		`{"servers": {"s": {"command": 1, "args": "x", "enabled": false}}}`: "by=enabled",
		`{"servers": {"s": {"command": "x"}}, "mcp": {"allowed": []}}`:      "by=mcp.allowed",
		`{"servers": {"s": {"command": "x"}}, "disabledMcpServers": ["s"]}`: "by=disabledMcpServers",
	} {
		opts, log := logged(*configOptions)
		if _, err := agenttools.ParseConfig([]byte(config), opts); err != nil || !log.Has(want) {
			t.Errorf("%s: got %v and the log %q, want one with %q", config, err, log, want)
		}
	}
}
