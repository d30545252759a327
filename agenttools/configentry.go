package agenttools

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/tailscale/hujson"
)

// A configEntry has the fields of one server, in the spellings of the common hosts.
type configEntry struct {
	Type, TransportType, Transport string
	Disabled, Enabled              bool // whyOff reads these; they are here so that a value of another type is an error
	SandboxEnabled                 bool

	Command, Cwd, EnvFile string
	Args                  []scalar
	Env                   map[string]*scalar

	URL, ServerURL, HTTPURL string
	Headers                 map[string]*scalar

	IncludeTools, ExcludeTools, DisabledTools []string
}

// labelKeys describe an entry, and change nothing in its host either.
var labelKeys = []string{"name", "description", "version", "gallery", "icon", "metadata"}

func (r *configReader) server(node configNode, deniedTools []string) (Server, error) {
	if node.kind() != '{' {
		return nil, errors.New(`it must be an object with a "command" or a "url"`)
	}
	node = withTransportInline(node)
	var entry configEntry
	if err := node.decode(&entry); err != nil {
		return nil, err
	}
	if entry.SandboxEnabled {
		return nil, errors.New(`"sandboxEnabled" cannot be honoured, as there is no sandbox here; remove it to run the server without one`)
	}
	x := &expander{configReader: r, server: node.name}
	server, err := entry.server(x, entry.filter(deniedTools))
	if err := cmp.Or(x.err(), err); err != nil {
		return nil, err
	}
	if keys := unusedKeys(node, server); len(keys) > 0 {
		r.log.Warn("settings of an MCP server have no effect here", "mcp_server", node.name, "keys", keys)
	}
	return server, nil
}

// withTransportInline gives the usual form to an entry of Cline's command line,
// which has its command or URL in an object under "transport".
func withTransportInline(node configNode) configNode {
	transport, nested := node.get("transport").value.(*hujson.Object)
	if !nested {
		return node
	}
	rest := slices.DeleteFunc(slices.Clone(node.value.(*hujson.Object).Members), func(m hujson.ObjectMember) bool { return m.Value.Value == transport })
	return configNode{node.name, &hujson.Object{Members: slices.Concat(transport.Members, rest)}}
}

// unusedKeys returns the keys with a value that server does not act on, such as
// "oauth", "headersHelper", "autoApprove" or a misspelling.
func unusedKeys(node configNode, server Server) (keys []string) {
	otherKind := []string{"url", "serverurl", "httpurl", "headers"}
	if _, ok := server.(*HTTP); ok {
		otherKind = []string{"command", "args", "cwd", "env", "envfile"}
	}
	for _, m := range node.members() {
		key := strings.ToLower(m.name)
		_, known := reflect.TypeFor[configEntry]().FieldByNameFunc(func(field string) bool { return strings.EqualFold(field, key) })
		if (!known || slices.Contains(otherKind, key)) && !m.empty() && !isComment(m) && !slices.Contains(labelKeys, key) {
			keys = append(keys, m.name)
		}
	}
	return keys
}

func (e *configEntry) filter(denied []string) ToolFilter {
	for i, name := range e.IncludeTools {
		e.IncludeTools[i], _, _ = strings.Cut(name, "(") // Gemini CLI reads "name(arguments)" as the name
	}
	return ToolFilter{Include: e.IncludeTools, Exclude: slices.Concat(e.ExcludeTools, e.DisabledTools, denied)}
}

func (e *configEntry) server(x *expander, tools ToolFilter) (Server, error) {
	address := strings.TrimSpace(cmp.Or(e.HTTPURL, e.URL, e.ServerURL))
	kind := cmp.Or(e.Type, e.TransportType, e.Transport)
	transport := strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(kind))
	stdio := transport == "stdio" || transport == "local" || transport == "" && address == ""
	switch {
	case transport == "" && blank(e.Command) == (address == ""):
		return nil, errors.New(`it must have either a "command" or a "url"`)
	case !slices.Contains([]string{"", "stdio", "local", "http", "streamablehttp", "sse"}, transport):
		return nil, fmt.Errorf(`the type %q is unknown; write "stdio", "http" or "sse"`, kind)
	case stdio && blank(e.Command), !stdio && address == "":
		return nil, fmt.Errorf(`the type %q does not fit: a "command" is "stdio", and a "url" is "http" or "sse"`, kind)
	case stdio:
		return e.command(x, tools)
	}
	server := &HTTP{URL: x.expand(address), Header: x.expandValues(e.Headers), Tools: tools}
	endpoint, err := parseEndpoint(server.URL)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(server.Header)) {
		for _, r := range strings.TrimSpace(name) + strings.TrimSpace(server.Header[name]) {
			if !unicode.IsPrint(r) { // such as a no-break space, pasted from a web page
				return nil, fmt.Errorf("the header %q has the invisible character %U; type it again", name, r)
			}
		}
	}
	server.SSE = e.HTTPURL == "" && (transport == "sse" || transport == "" && strings.HasSuffix(strings.TrimSuffix(endpoint.Path, "/"), "/sse"))
	return server, nil
}

func (e *configEntry) command(x *expander, tools ToolFilter) (*Command, error) {
	command := &Command{Env: x.expandValues(e.Env), Dir: x.runIn, Tools: tools}
	if e.Cwd != "" {
		command.Dir = x.expandPath(e.Cwd)
	}
	if e.EnvFile != "" {
		env, err := x.readEnvFile(x.expandPath(e.EnvFile))
		if err != nil {
			return nil, err
		}
		maps.Copy(env, command.Env)
		command.Env = env
	}

	// Cursor takes a whole command line. A path may have spaces of its own.
	words := []string{strings.TrimSpace(e.Command)}
	if split := strings.Fields(e.Command); !strings.ContainsAny(split[0], `/\$`) && len(split) > 1 {
		if strings.ContainsAny(e.Command, `"'`) {
			return nil, errors.New(`the "command" has quoted arguments in it; list them under "args"`)
		}
		words = split
	}
	for _, arg := range e.Args {
		words = append(words, string(arg))
	}
	command.Path = x.expandHome(x.expand(words[0]))
	x.childEnv = command.Env
	for _, word := range words[1:] {
		command.Args = append(command.Args, x.expandHome(x.expand(word)))
	}
	return command, nil
}
