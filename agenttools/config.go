package agenttools

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits far above any real configuration. The parser recurses into each bracket.
const maxConfigBytes, maxConfigBrackets = 16 << 20, 200_000

// ConfigOptions configures [LoadConfig] and [ParseConfig].
type ConfigOptions struct {
	// Lookup returns the value of a ${NAME} reference. Default [os.LookupEnv].
	// It is also asked for an editor's own, such as "workspaceFolder" and "input:token".
	Lookup func(name string) (value string, ok bool)
}

// LoadConfig is [ParseConfig] on a file.
func LoadConfig(path string, opts *ConfigOptions) (map[string]Server, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	servers, err := ParseConfig(data, opts)
	if err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return servers, err
}

// ParseConfig reads the "mcpServers" or "servers" JSON of other MCP hosts, and
// returns an [*HTTP] or [*Command] for each entry that is not disabled. It allows
// comments, trailing commas and a byte-order mark, and expands ${VAR},
// ${env:VAR} and ${VAR:-default}. opts may be nil.
//
// The error names each bad entry. The good ones are returned with it.
//
// A configuration runs programs and reads the environment: load only one that you trust.
func ParseConfig(data []byte, opts *ConfigOptions) (map[string]Server, error) {
	entries, err := configEntries(data)
	if err != nil {
		return nil, err
	}
	lookup := os.LookupEnv
	if opts != nil && opts.Lookup != nil {
		lookup = opts.Lookup
	}
	servers, seen := map[string]Server{}, map[string]bool{}
	var errs []error
	for _, entry := range entries {
		name := memberName(entry)
		server, err := parseEntry(entry.Value, lookup)
		if seen[name] {
			delete(servers, name)
			err = errors.New("it is listed twice; rename or remove one")
		}
		if seen[name] = true; err != nil {
			errs = append(errs, fmt.Errorf("server %q: %w", name, err))
		} else if server != nil {
			servers[name] = server
		}
	}
	return servers, errors.Join(errs...)
}

func memberName(m hujson.ObjectMember) string { return m.Name.Value.(hujson.Literal).String() }

func configEntries(data []byte) ([]hujson.ObjectMember, error) {
	if len(data) > maxConfigBytes || bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) > maxConfigBrackets {
		return nil, fmt.Errorf("the configuration has more than %d bytes, or %d objects and lists", maxConfigBytes, maxConfigBrackets)
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("the configuration is not UTF-8; save it in that encoding")
	}
	switch start := bytes.TrimSpace(data); {
	case len(start) == 0:
		return nil, errors.New(`the configuration is empty; write {"mcpServers": {}} for no servers`)
	case bytes.HasPrefix(start, []byte("```")):
		return nil, errors.New("the configuration is in a Markdown fence; remove the lines that start with ```")
	}
	root, err := hujson.Parse(append(data, '\n')) // the parser wants a last comment to end its line
	if err != nil {
		return nil, fmt.Errorf("not valid JSON (use straight double quotes, and write a backslash as \\\\): %w", err)
	}
	root.Standardize()
	var (
		entries []hujson.ObjectMember
		found   bool
		search  func(v hujson.Value, nested bool) error
	)
	search = func(v hujson.Value, nested bool) error {
		object, _ := v.Value.(*hujson.Object)
		for _, member := range cmp.Or(object, &hujson.Object{}).Members {
			switch name := memberName(member); {
			case strings.EqualFold(name, "mcpServers"), strings.EqualFold(name, "servers"):
				list, ok := member.Value.Value.(*hujson.Object)
				if !ok {
					return fmt.Errorf("%q must be an object with an entry for each server's name", name)
				}
				entries, found = append(entries, list.Members...), true
			case name == "mcp" && !nested: // VS Code's settings.json
				if err := search(member.Value, true); err != nil {
					return err
				}
			}
		}
		return nil
	}
	if err := search(root, false); err != nil {
		return nil, err
	}
	if !found {
		return nil, errors.New(`the configuration has no "mcpServers" or "servers" object at its top`)
	}
	return entries, nil
}

// A scalar is a string, or a number or boolean that was meant as one.
type scalar string

func (s *scalar) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"', 'n', '{', '[':
		return json.Unmarshal(data, (*string)(s))
	}
	*s = scalar(data)
	return nil
}
