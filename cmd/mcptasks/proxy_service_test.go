package main

import (
	"testing"

	"github.com/mcptasks/mcptasks/agenttools"
)

// A proxy finds its stored tasks by this name, so it must be the same in every release.
func TestTheDefaultServiceNameIsStable(t *testing.T) {
	t.Setenv("HOME", "/home/ada")
	t.Setenv("USERPROFILE", "/home/ada")
	got, err := (&proxyFlags{}).serviceName(map[string]agenttools.Server{
		"":  &agenttools.HTTP{URL: "https://example.com/mcp", Header: map[string]string{"X-Key": "1"}, APIKey: "2"},
		"b": &agenttools.Command{Path: "/no/such/server", Args: []string{"-v"}, Dir: "/srv", Env: map[string]string{"KEY": "3"}},
	})
	if want := "proxy-2e6cdf6a9bbf55973dc3ecc2384679b0"; err != nil || got != want {
		t.Errorf("got %s, %v, want %s", got, err, want)
	}
}

func TestOnlyASessionsVariablesAreLeftOutOfTheName(t *testing.T) {
	for name, want := range map[string]bool{
		"SHLVL": true, "Path": true, "TERM_SESSION_ID": true, "SSH_AUTH_SOCK": true, "VSCODE_PID": true, "INVOCATION_ID": true,
		"HOME": false, "GITHUB_TOKEN": false, "AWS_PROFILE": false, "PROMPTLAYER_API_KEY": false, "TERMINAL_API_KEY": false,
		"CHROME_USER_DATA_DIR": false, "WARP_API_KEY": false, "KUBECONFIG": false, "DATABASE_PATH": false,
	} {
		if got := ofTheSession.MatchString(name); got != want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
