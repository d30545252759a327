package agenttools

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
)

// ConfigOptions configures [LoadConfig] and [ParseConfig].
type ConfigOptions struct {
	// Lookup returns the value of a ${NAME} reference. Default [os.LookupEnv].
	// It is also asked for an editor's own variables, such as "workspaceFolder" and "input:token".
	Lookup func(name string) (value string, ok bool)
	// Workspace is the project's folder. Commands run in it, it picks the project in
	// ~/.claude.json, and it is ${workspaceFolder} unless Lookup has that. By default
	// it is the project that holds the file, or else the working directory.
	Workspace string
	// Logger is told of each server that is left out, and of each setting that has
	// no effect here. Default [slog.Default].
	Logger *slog.Logger
}

// LoadConfig is [ParseConfig] on a file. It also obeys the other files in which
// Claude Code and Gemini CLI switch that file's servers off.
func LoadConfig(path string, opts *ConfigOptions) (map[string]Server, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	servers, err := parseConfig(path, data, opts, os.ReadFile)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return servers, err
}

// ParseConfig reads the JSON of other MCP hosts, and returns an [*HTTP] or
// [*Command] for each entry that is not switched off, with the entry's [ToolFilter].
// It allows comments, trailing commas and a byte-order mark, and expands references
// such as ${VAR}, ${env:VAR} and ${VAR:-default}. opts may be nil.
//
// The error names each bad entry. The good ones are returned with it.
//
// A configuration runs programs, and reads files and the environment: load only
// one that you trust.
func ParseConfig(data []byte, opts *ConfigOptions) (map[string]Server, error) {
	return parseConfig("", data, opts, os.ReadFile)
}

// A configReader knows where one configuration is, and whose it is.
type configReader struct {
	lookup   func(string) (string, bool)
	readFile func(string) ([]byte, error)
	log      *slog.Logger

	path      string // "" if it came as bytes
	home      string // "" if there is none
	workspace string
	// runIn is the workspace if that was given or holds the file, and otherwise "".
	runIn string

	gemini bool              // $VAR is a reference everywhere
	inputs map[string]string // the defaults of VS Code's ${input:ID}
}

// projectFolders are where hosts keep a project's configuration.
var projectFolders = []string{".vscode", ".cursor", ".gemini", ".roo", ".devcontainer"}

func newConfigReader(path string, opts *ConfigOptions, readFile func(string) ([]byte, error)) (_ *configReader, err error) {
	opts = cmp.Or(opts, &ConfigOptions{})
	r := &configReader{lookup: opts.Lookup, readFile: readFile, log: cmp.Or(opts.Logger, slog.Default())}
	if r.lookup == nil {
		r.lookup = os.LookupEnv
	}
	r.home, _ = os.UserHomeDir() // if there is none, a reference to it reports that
	var project string
	if path != "" {
		if r.path, err = filepath.Abs(path); err != nil {
			return nil, err
		}
		r.log = r.log.With("file", path)
		folder := filepath.Dir(r.path)
		r.gemini = filepath.Base(folder) == ".gemini"
		if filepath.Base(path) == ".mcp.json" {
			project = folder
		} else if slices.Contains(projectFolders, filepath.Base(folder)) && filepath.Dir(folder) != r.home {
			project = filepath.Dir(folder)
		}
	}
	given := cmp.Or(opts.Workspace, project)
	if r.workspace, err = filepath.Abs(given); given != "" {
		r.runIn = r.workspace
	}
	return r, err
}

func parseConfig(path string, data []byte, opts *ConfigOptions, readFile func(string) ([]byte, error)) (map[string]Server, error) {
	r, err := newConfigReader(path, opts, readFile)
	if err != nil {
		return nil, err
	}
	root, err := parseConfigJSON(data)
	if err != nil {
		return nil, err
	}
	entries, err := r.entries(root)
	if err != nil {
		return nil, err
	}
	r.inputs = inputDefaults(root)
	r.gemini = r.gemini || hasGeminiKeys(root, entries)
	switches, err := r.switches(root)
	if err != nil {
		return nil, err
	}

	servers, seen := map[string]Server{}, map[string]bool{}
	var errs []error
	for _, entry := range entries {
		var server Server
		switch reason := switches.whyOff(entry); {
		case seen[entry.name]:
			delete(servers, entry.name)
			err = errors.New("it is listed twice; rename or remove one")
		case reason != "":
			r.log.Info("an MCP server is switched off", "mcp_server", entry.name, "by", reason)
			err = nil
		default:
			server, err = r.server(entry, switches.toolsOff(entry.name))
		}
		if seen[entry.name] = true; err != nil {
			errs = append(errs, fmt.Errorf("server %q: %w", entry.name, err))
		} else if server != nil {
			servers[entry.name] = server
		}
	}
	return servers, errors.Join(errs...)
}
