package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

// A proxy finds its stored tasks by this name, so it must be the same in every release.
func TestTheDefaultServiceNameIsStable(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	t.Setenv("USERPROFILE", "/home/ada")
	got, err := (&proxyFlags{serverFlags: new(serverFlags)}).serviceName(map[string]agenttools.Server{
		"":  &agenttools.HTTP{URL: "https://example.com/mcp", Header: map[string]string{"X-Key": "1"}, APIKey: "2"},
		"b": &agenttools.Command{Path: "/no/such/server", Args: []string{"-v"}, Dir: "/srv", Env: map[string]string{"KEY": "3"}},
	})
	if want := "proxy-example.com-4787743a36f282449f9bcde6e040d432"; err != nil || got != want {
		t.Errorf("got %s, %v, want %s", got, err, want)
	}
}

func nameFor(t *testing.T, program string) string {
	t.Helper()
	name, err := (&proxyFlags{serverFlags: new(serverFlags)}).serviceName(map[string]agenttools.Server{"": &agenttools.Command{Path: program, InheritEnv: true}})
	must.Succeed(t, err)
	return name
}

func TestOnlyASessionsVariablesAreLeftOutOfTheName(t *testing.T) {
	before := nameFor(t, "server")
	for variables, wantSame := range map[string]bool{
		"SHLVL Path TERM_SESSION_ID SSH_AUTH_SOCK INVOCATION_ID XPC_SERVICE_NAME __CFBundleIdentifier npm_lifecycle_event KITTY_PUBLIC_KEY APPDIR " +
			"VSCODE_PID VSCODE_IPC_HOOK VSCODE_GIT_IPC_AUTH_TOKEN CURSOR_TRACE_ID CURSOR_AGENT_SOCKET CODEX_THREAD_ID GEMINI_CLI_IDE_SERVER_PORT " +
			"CLAUDE_PID CLAUDE_CODE_SSE_PORT CLAUDE_CODE_MESSAGING_SOCKET CLAUDE_CODE_MESSAGING_TOKEN CLAUDE_CODE_HOST_SESSION_ID AI_AGENT TRACEPARENT " +
			"CLAUDE_CODE_NOT_YET_INVENTED NEWHOST_WINDOW_ID": true,
		"HOME GITHUB_TOKEN AWS_PROFILE PROMPTLAYER_API_KEY TERMINAL_API_KEY CHROME_USER_DATA_DIR WARP_API_KEY KUBECONFIG DATABASE_PATH " +
			"INSTAGRAM_SESSION_ID PGPORT MYSQL_SOCKET SHOP_PID npm_config_registry CLAUDE_CONFIG_DIR CLAUDE_PROJECT_DIR " +
			"CURSOR_API_KEY CLAUDE_CODE_OAUTH_TOKEN VSCODE_MARKETPLACE_PAT WT_API_KEY LC_API_KEY": false,
	} {
		for name := range strings.FieldsSeq(variables) {
			t.Run(name, func(t *testing.T) {
				t.Setenv(name, "0")
				if same := nameFor(t, "server") == before; same != wantSame {
					t.Errorf("the name is the same: %v, want %v", same, wantSame)
				}
			})
		}
	}
	if t.Setenv("NEWHOST_PID", fmt.Sprint(os.Getppid())); nameFor(t, "server") != before {
		t.Error("the host's process ID changed the name")
	}
}

func TestLinksToOneProgramAreNotOneServer(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("making a link needs a privilege")
	}
	python, err := os.Executable()
	one, other, shell := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "bin")
	must.Succeed(t, errors.Join(err, os.Symlink(python, one+"/python"), os.Symlink(python, other+"/python"), os.Symlink(one, shell)))
	if nameFor(t, one+"/python") == nameFor(t, other+"/python") {
		t.Error("two virtual environments have one name")
	}
	if t.Setenv("PATH", shell); nameFor(t, "python") != nameFor(t, one+"/python") {
		t.Error("a shell's own link to the folder changed the name")
	}
}

func TestTheNameSaysWhichServerAndHasNoSecret(t *testing.T) {
	for want, server := range map[string]agenttools.Server{
		"slow-server": &agenttools.Command{Path: "npx", Args: []string{"-y", "@acme/slow-server", "secret"}},
		"npx":         &agenttools.Command{Path: "npx", Args: []string{"--token", "secret", "server"}},
		"uvx":         &agenttools.Command{Path: "uvx", Args: []string{"git+https://secret@example.com"}},
		"search":      &agenttools.Command{Path: "/bin/search", Args: []string{"secret"}},
		"example.com": &agenttools.HTTP{URL: "https://ada:secret@example.com/secret?key=secret"},
	} {
		got, err := (&proxyFlags{serverFlags: new(serverFlags)}).serviceName(map[string]agenttools.Server{"": server})
		if err != nil || !strings.HasPrefix(got, "proxy-"+want+"-") || strings.Contains(got, "secret") {
			t.Errorf("got %s, %v, want %s in it", got, err, want)
		}
	}
}
