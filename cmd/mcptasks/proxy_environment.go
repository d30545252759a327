package main

import (
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
)

// ofTheSession reports whether an inherited variable changes from one terminal, login or start of a
// host to the next, and chooses no account.
//
// A host gives a server's own variables and the rest as one environment, so only names can tell
// them apart. An unknown one is taken to be the server's: if that is wrong a proxy fails to find its
// earlier tasks, while the opposite mistake would show them to another account. That is why no rule
// takes every SESSION_ID, PORT or SOCKET, which many servers sign in or connect with.
func ofTheSession(name, value string) bool {
	name = strings.ToUpper(name)
	return sessionVariables().MatchString(name) ||
		sessionFamilies().MatchString(name) && !accountWords().MatchString(name) ||
		strings.HasSuffix(name, "PID") && value == strconv.Itoa(os.Getppid())
}

// anyOf matches a whole name. It compiles at first use, since only the proxy needs it.
func anyOf(patterns ...string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^(` + strings.Join(patterns, "|") + `)$`) })
}

var sessionVariables = anyOf(
	// Shells and launchers.
	`_|PATH|MANPATH|INFOPATH|FPATH|PWD|OLDPWD|SHLVL|PS\d|PROMPT|PROMPT_COMMAND|COLUMNS|LINES|LANG|LS_?COLORS|TMPDIR|TEMP|TMP|PSMODULEPATH`,
	`ATUIN_(SESSION|HISTORY_ID)|STARSHIP_SESSION_KEY|MCFLY_(SESSION_ID|HISTORY)|POSH_(SESSION_ID|PID)|FNM_MULTISHELL_PATH|CONDA_SHLVL`,
	`NPM_(COMMAND|EXECPATH|NODE_EXECPATH|LIFECYCLE_\w+|PACKAGE_VERSION|CONFIG_(USER_AGENT|NPM_VERSION))|INIT_CWD|COLOR|UV_RUN_RECURSION_DEPTH`,
	// Terminals.
	`TERM|TERMINFO\w*|TERMCAP|COLORTERM|COLORFGBG|TTY|GPG_TTY|TMUX|STY|WINDOW|WINDOWID|WINDOWPATH|ZELLIJ|VTE_VERSION|NVIM`,
	`KITTY_PUBLIC_KEY|ITERM_(PROFILE|COOKIE)|(WT|KONSOLE)_PROFILE_\w+|WARP_(IS_\w+|\w*SESSION_(ID|UUID))|(CMUX|HERDR)_WORKSPACE_ID`,
	// Logins and desktops.
	`SSH_(AUTH_SOCK|AGENT_PID|CLIENT|CONNECTION|TTY)|GPG_AGENT_INFO|DISPLAY|WAYLAND_DISPLAY|XAUTHORITY|SESSION_MANAGER|SWAYSOCK|I3SOCK|NIRI_SOCKET`,
	`XDG_(SESSION_\w+|SEAT\w*|VTNR|ACTIVATION_TOKEN)|DESKTOP_(STARTUP|AUTOSTART)_ID|HOSTNAME|WSL_INTEROP`,
	`INVOCATION_ID|JOURNAL_STREAM|MANAGERPID\w*|SYSTEMD_EXEC_PID|NOTIFY_SOCKET|WATCHDOG_(PID|USEC)`,
	`SECURITYSESSIONID|LAUNCHINSTANCEID|APPLE_PUBSUB_SOCKET_RENDER|COMMAND_MODE|SESSIONNAME|CLIENTNAME|LOGONSERVER|EFC_\d\w*`,
	// An AppImage is mounted in a new place each time, and puts that in these.
	`APPDIR|OWD|ARGV0|LD_LIBRARY_PATH|XDG_DATA_DIRS|GSETTINGS_SCHEMA_DIR|PERLLIB|QT_PLUGIN_PATH`,
	// Hosts, with the tokens that they make for their own sockets at each start.
	`AI_AGENT|CLAUDECODE|CLAUDE_(PID|EFFORT|ENV_FILE)|CHROME_(DESKTOP|CRASHPAD_PIPE_NAME)|GIT_ASKPASS|TRACEPARENT|TRACESTATE`,
	`CLAUDE_CODE_MESSAGING_TOKEN|GEMINI_CLI_IDE_AUTH_TOKEN|VSCODE_(GIT_IPC_AUTH|CLI_REQUIRE)_TOKEN|(CODEX|COPILOT|GOOSE|OPENCODE|AGENT)_(AGENT_)?(SESSION|THREAD|RUN)_ID`,
	// Any program's.
	`\w+_((TRACE|INVOCATION|LAUNCH|WINDOW|PANE|SURFACE)_ID|IPC_(HOOK|HANDLE))`,
)

// sessionFamilies are the prefixes of programs that start others. Their releases keep adding
// variables, so all are left out but those with one of accountWords.
var sessionFamilies = anyOf(
	`(VSCODE|ELECTRON|CURSOR|WINDSURF|ANTIGRAVITY|ZED|CLAUDE_CODE|CLAUDE_AGENT_SDK|GEMINI_CLI|COPILOT_CLI)_\w+`,
	`(TERM|TMUX|ZELLIJ|ITERM|KITTY|ALACRITTY|WEZTERM|GHOSTTY|KONSOLE|TERMINATOR|TILIX|WT|CMUX|HERDR)_\w+`,
	`(LC|DIRENV|__MISE|STARSHIP|_?P9K|DBUS|GNOME|GIO|GJS|KDE|HYPRLAND|MEMORY_PRESSURE|XPC)_\w+|__CF\w+`,
)

var accountWords = anyOf(
	`\w+_((API)?KEY|TOKEN|SECRET|PASS(WORD)?|PAT|AUTH|CREDENTIALS?|COOKIE|ACCOUNT|USER(NAME)?|EMAIL|ORG(ANIZATION)?|TEAM|PROFILE|PROJECT|WORKSPACE|URL)(_\w+)?`,
)
