package main

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/mcptasks/mcptasks/agenttools"
)

// serviceName returns the name under which the proxy keeps its tasks. By default that is a
// hash of all that could make its servers other servers, or act for someone else, so that
// proxies on one database share tasks only if all that is the same.
func (f *proxyFlags) serviceName(servers map[string]agenttools.Server) (string, error) {
	if name := strings.TrimSpace(f.service); name != "" {
		return name, nil
	}
	if f.listen.address != "" && f.usesDatabaseServer() {
		return "", usagef("give --service, the same on every node, since nodes differ in their environments")
	}
	identities := map[string]serverIdentity{}
	for name, server := range servers {
		var err error
		if identities[name], err = identify(server); err != nil {
			return "", err
		}
	}
	home, _ := os.UserHomeDir() // it tells apart people who share a database, and may be unset
	encoded, err := json.Marshal(struct {
		Servers      map[string]serverIdentity
		Home, Issuer string
	}{identities, home, f.listen.issuer})
	sum := sha256.Sum256(encoded)
	return fmt.Sprintf("proxy-%x", sum[:16]), err
}

// A serverIdentity is hashed as JSON into names that are stored. A change to it would
// part every proxy from its tasks.
type serverIdentity struct {
	Program string            `json:"program,omitempty"`
	Args    []string          `json:"args,omitempty"`
	Dir     string            `json:"dir,omitempty"`
	Env     map[string]string `json:"env,omitempty"`

	URL    string            `json:"url,omitempty"`
	Header map[string]string `json:"header,omitempty"`
	Token  string            `json:"token,omitempty"`
}

func identify(server agenttools.Server) (id serverIdentity, err error) {
	switch server := server.(type) {
	case *agenttools.HTTP:
		id = serverIdentity{URL: server.URL, Header: server.Header, Token: server.APIKey}
	case *agenttools.Command:
		id = serverIdentity{Program: resolve(server.Path), Args: server.Args, Env: map[string]string{}}
		id.Dir, err = filepath.Abs(server.Dir)
		for _, variable := range os.Environ() {
			if name, value, _ := strings.Cut(variable, "="); server.InheritEnv && name != "" && !ofTheSession.MatchString(name) {
				id.Env[name] = value
			}
		}
		maps.Copy(id.Env, server.Env)
		maps.DeleteFunc(id.Env, func(name, _ string) bool { return strings.HasPrefix(name, envPrefix) })
	}
	return id, err
}

// resolve stands in for PATH, in which version managers put a new link for each shell. A
// program that is not found keeps its name, and is reported when it is started.
func resolve(program string) string {
	found, err := exec.LookPath(program)
	if err == nil {
		found, err = filepath.EvalSymlinks(found)
	}
	if err != nil {
		return program
	}
	return found
}

// ofTheSession matches the inherited variables that change from one terminal, login or start of a
// host to the next, and choose no account. With any that is missing here a proxy only fails to
// find its earlier tasks, while with one too many it could show them to another account.
var ofTheSession = regexp.MustCompile(`(?i)^(` + strings.Join([]string{
	// Shells and their helpers.
	`_|PATH|MANPATH|INFOPATH|PWD|OLDPWD|SHLVL|PS\d|PROMPT|PROMPT_COMMAND|COLUMNS|LINES|LANG|LC_\w+|LS_?COLORS|TMPDIR|TEMP|TMP`,
	`DIRENV_\w+|__MISE_\w+|ATUIN_(SESSION|HISTORY_ID)|STARSHIP_\w+|P9K_\w+|_P9K_\w+|FNM_MULTISHELL_PATH|PSMODULEPATH`,
	// Terminals.
	`TERM|TERM_\w+|TERMINFO\w*|COLORTERM|COLORFGBG|TTY|GPG_TTY|TMUX\w*|STY|WINDOW|WINDOWID|WINDOWPATH|ZELLIJ\w*|VTE_VERSION`,
	`(ITERM|KITTY|ALACRITTY|WEZTERM|GHOSTTY|KONSOLE|TERMINATOR|TILIX|WT)_\w+|WARP_(IS_\w+|\w*SESSION_\w+)`,
	// Logins and desktops.
	`SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY)|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|SESSION_MANAGER|DBUS_\w+|SWAYSOCK|I3SOCK`,
	`XDG_(SESSION_\w+|SEAT\w*|VTNR|ACTIVATION_TOKEN)|DESKTOP_STARTUP_ID|(GNOME|GIO|GJS|KDE|HYPRLAND|MEMORY_PRESSURE)_\w+`,
	`INVOCATION_ID|JOURNAL_STREAM|MANAGERPID\w*|SYSTEMD_EXEC_PID|NOTIFY_SOCKET|WATCHDOG_\w+|HOSTNAME|WSL_INTEROP`,
	`SECURITYSESSIONID|LAUNCHINSTANCEID|XPC_\w+|__CF\w+|COMMAND_MODE|SESSIONNAME|CLIENTNAME|LOGONSERVER|EFC_\w+`,
	// Hosts.
	`(VSCODE|ELECTRON)_\w+|CHROME_(DESKTOP|CRASHPAD_PIPE_NAME)|GIT_ASKPASS|CURSOR_(TRACE_ID|AGENT)|CLAUDECODE|CLAUDE_CODE_(SSE_PORT|SESSION_ID|ENTRYPOINT)`,
}, "|") + `)$`)
