package agenttools

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/joho/godotenv"
)

var (
	reference = regexp.MustCompile(`\$\{[^{}]+\}|\$\w+`)
	// onlyAVariable matches a value that is $NAME and nothing else, or "Bearer $NAME".
	onlyAVariable = regexp.MustCompile(`^(\w+ )?\$([A-Z_][A-Z0-9_]*)$`)
)

// An expander fills in the references of one entry.
type expander struct {
	*configReader
	server string
	// childEnv is the entry's own environment, while its arguments are expanded.
	childEnv map[string]string

	missing []string
	fileErr error
}

func (x *expander) err() error {
	if len(x.missing) == 0 {
		return x.fileErr
	}
	slices.Sort(x.missing)
	return fmt.Errorf("no value for %s; set it, supply it with ConfigOptions.Lookup, or give a default as in ${NAME:-default}", strings.Join(slices.Compact(x.missing), ", "))
}

// expand replaces the references in text, and not any in the values that it puts in. It leaves
// $VAR without braces alone, since passwords and scripts are full of those, except in Gemini
// CLI's files.
func (x *expander) expand(text string) string {
	return reference.ReplaceAllStringFunc(text, func(ref string) string {
		if ref[1] != '{' {
			if !x.gemini {
				return ref
			}
			if value, ok := x.lookup(ref[1:]); ok {
				return value
			}
			return ref
		}
		written := ref[2 : len(ref)-1]
		name, fallback, hasFallback := strings.Cut(written, ":-")
		value, ok := x.value(strings.TrimPrefix(strings.TrimSpace(name), "env:"))
		if own, set := x.childEnv[written]; set && (!ok || own != value) {
			// The entry's own env sets it, so leave it for the child to expand, as mcp-remote
			// does. That keeps a secret out of the process list.
			return ref
		}
		if value == "" && hasFallback {
			return fallback
		}
		if !ok {
			x.missing = append(x.missing, fmt.Sprintf("%q", ref))
		}
		return value
	})
}

// value returns a variable, or else what an editor means by name.
func (x *expander) value(name string) (string, bool) {
	if value, ok := x.lookup(name); ok {
		return value, true
	}
	switch kind, rest, _ := strings.Cut(name, ":"); {
	case name == "userHome":
		return x.home, x.home != ""
	case name == "workspaceFolder", name == "workspaceRoot", name == "CLAUDE_PROJECT_DIR":
		return x.workspace, true
	case name == "workspaceFolderBasename":
		return filepath.Base(x.workspace), true
	case name == "pathSeparator", name == "/":
		return string(filepath.Separator), true
	case name == "CLAUDE_PLUGIN_ROOT":
		return filepath.Dir(x.path), x.path != ""
	case kind == "input":
		value, ok := x.inputs[rest]
		return value, ok
	case kind == "file" && rest != "": // Windsurf's
		text, err := x.readText(x.inWorkspace(x.expandHome(rest)))
		x.fileErr = cmp.Or(x.fileErr, err)
		return strings.TrimSpace(text), true
	}
	return "", false
}

// expandValues expands an environment or headers, and leaves out a null. In any
// host's file, a value that is only $NAME is a reference if NAME is set.
func (x *expander) expandValues(values map[string]*scalar) map[string]string {
	if len(values) == 0 {
		return nil
	}
	expanded := make(map[string]string, len(values))
	for key, value := range values {
		if value == nil {
			continue
		}
		text := string(*value)
		if m := onlyAVariable.FindStringSubmatch(text); m != nil {
			if _, set := x.lookup(m[2]); set || x.gemini {
				text = m[1] + "${" + m[2] + "}"
			} else {
				x.log.Warn("a value of an MCP server looks like a variable that is not set, and is passed as written", "mcp_server", x.server, "key", key)
			}
		}
		expanded[key] = x.expand(text)
	}
	return expanded
}

func (x *expander) expandHome(text string) string {
	if text != "~" && !strings.HasPrefix(text, "~/") && !strings.HasPrefix(text, `~\`) {
		return text
	}
	home, ok := x.value("userHome")
	if !ok {
		x.missing = append(x.missing, `"~"`)
	}
	return home + text[1:]
}

func (x *expander) expandPath(text string) string { return x.inWorkspace(x.expandHome(x.expand(text))) }

func (x *expander) inWorkspace(path string) string {
	if filepath.IsAbs(path) || x.runIn == "" {
		return path
	}
	return filepath.Join(x.runIn, path)
}

func (x *expander) readText(path string) (string, error) {
	data, err := x.readFile(path)
	if err != nil {
		return "", err
	}
	if data, err = decodeText(data); err != nil {
		return "", fmt.Errorf("%s: %w", path, err)
	}
	return string(data), nil
}

func (x *expander) readEnvFile(path string) (map[string]string, error) {
	text, err := x.readText(path)
	if err != nil {
		return nil, fmt.Errorf(`"envFile": %w`, err)
	}
	// The parser would expand the $WORD in a password, which VS Code does not do. So each $ is
	// hidden from it as a NUL, which decodeText has refused in the text itself.
	env, err := godotenv.Unmarshal(strings.ReplaceAll(text, "$", "\x00") + "\n")
	if err != nil { // left out of ours, since it quotes the file, which may hold secrets
		return nil, fmt.Errorf(`"envFile": %s has a line that is not NAME=value, or a quote that is not closed`, path)
	}
	for name, value := range env {
		env[name] = strings.ReplaceAll(value, "\x00", "$")
	}
	return env, nil
}
