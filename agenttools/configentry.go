package agenttools

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/tailscale/hujson"
)

// A configEntry has the fields of one server, in the spellings of the common hosts.
type configEntry struct {
	Type, Transport string
	Disabled        bool
	Enabled         *bool

	Command, Cwd string
	Args         []scalar
	Env          map[string]scalar

	URL, ServerURL, HTTPURL string
	Headers                 map[string]scalar

	// Ignoring these would run a server otherwise than its entry says.
	EnvFile                                   string
	DisabledTools, IncludeTools, ExcludeTools []string
}

// parseEntry returns nil for an entry that is switched off.
func parseEntry(value hujson.Value, lookup func(string) (string, bool)) (Server, error) {
	if value.Value.Kind() != '{' {
		return nil, errors.New(`it must be an object with a "command" or a "url"`)
	}
	var entry configEntry
	err := json.Unmarshal(value.Pack(), &entry)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := map[string]string{"string": "a string", "bool": "true or false", "slice": "a list of strings", "map": "an object of strings"}
		return nil, fmt.Errorf("%q has a JSON %s where %s belongs", strings.ToLower(wrong.Field), wrong.Value, want[wrong.Type.Kind().String()])
	}
	if err != nil {
		return nil, err
	}
	if entry.Disabled || entry.Enabled != nil && !*entry.Enabled {
		return nil, nil
	}
	x := &expander{lookup: lookup}
	server, err := entry.server(x)
	if len(x.missing) > 0 {
		slices.Sort(x.missing)
		return nil, fmt.Errorf("no value for %s; set it, or give a default as in ${NAME:-default}", strings.Join(slices.Compact(x.missing), ", "))
	}
	return server, err
}

func (e *configEntry) server(x *expander) (Server, error) {
	address := strings.TrimSpace(cmp.Or(e.URL, e.ServerURL, e.HTTPURL))
	kind := cmp.Or(e.Type, e.Transport)
	transport := strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(kind))
	switch {
	case e.EnvFile != "":
		return nil, errors.New(`"envFile" is not supported; list the variables under "env"`)
	case len(e.DisabledTools)+len(e.IncludeTools)+len(e.ExcludeTools) > 0:
		return nil, errors.New("lists of tools to include or leave out are not supported here; use Options.Select")
	case blank(e.Command) == (address == ""):
		return nil, errors.New(`it must have either a "command" or a "url"`)
	case !slices.Contains([]string{"", "stdio", "local", "http", "streamablehttp", "sse"}, transport):
		return nil, fmt.Errorf(`the type %q is unknown; write "stdio", "http" or "sse"`, kind)
	case transport != "" && (transport == "stdio" || transport == "local") != (address == ""):
		return nil, fmt.Errorf(`the type %q does not fit: a "command" is "stdio", and a "url" is "http" or "sse"`, kind)
	case address == "":
		command := &Command{Path: x.expand(strings.TrimSpace(e.Command)), Dir: x.expand(e.Cwd), Env: x.expandValues(e.Env)}
		for _, arg := range e.Args {
			command.Args = append(command.Args, x.expand(string(arg)))
		}
		return command, nil
	}
	server := &HTTP{URL: x.expand(address), Header: x.expandValues(e.Headers)}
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
	server.SSE = transport == "sse" || transport == "" && e.HTTPURL == "" && strings.HasSuffix(strings.TrimSuffix(endpoint.Path, "/"), "/sse")
	return server, nil
}

var variableReference = regexp.MustCompile(`\$\{([^{}]+)\}`)

type expander struct {
	lookup  func(string) (string, bool)
	missing []string
}

// expand leaves $VAR alone, which passwords and scripts are full of, and does
// not expand what a variable holds.
func (x *expander) expand(text string) string {
	return variableReference.ReplaceAllStringFunc(text, func(reference string) string {
		name, fallback, hasFallback := strings.Cut(reference[2:len(reference)-1], ":-")
		name = strings.TrimPrefix(strings.TrimSpace(name), "env:")
		value, ok := x.lookup(name)
		if !ok && name == "userHome" {
			home, err := os.UserHomeDir()
			value, ok = home, err == nil
		}
		if value == "" && hasFallback {
			return fallback
		}
		if !ok {
			x.missing = append(x.missing, fmt.Sprintf("%q", reference))
		}
		return value
	})
}

func (x *expander) expandValues(values map[string]scalar) map[string]string {
	if len(values) == 0 {
		return nil
	}
	expanded := make(map[string]string, len(values))
	for name, value := range values {
		expanded[name] = x.expand(string(value))
	}
	return expanded
}
