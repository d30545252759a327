package schema

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tailscale/hujson"
)

// maxAliasLength leaves room for a number within the 64 characters of safeName.
const maxAliasLength = 56

var (
	safeName     = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`) // Anthropic's rule for a property
	unsafeInName = regexp.MustCompile(`[^a-zA-Z0-9_.-]+`)
)

// A namer gives out safe names, each once.
type namer struct {
	taken   map[string]bool
	clashes map[string]int // how many numbered forms of each name have been tried
}

func newNamer() namer { return namer{map[string]bool{}, map[string]int{}} }

// take returns a safe name that has not been given out, as near to like as it can be.
func (n namer) take(like string) string {
	if !safeName.MatchString(like) {
		like = cmp.Or(strings.Trim(unsafeInName.ReplaceAllString(like, "_"), "_"), "_")
		like = like[:min(len(like), maxAliasLength)]
	}
	name := like
	for n.taken[name] {
		n.clashes[like]++
		name = like + "_" + strconv.Itoa(n.clashes[like]+1)
	}
	n.taken[name] = true
	return name
}

// renameProperties gives each property whose name providers refuse an alias that no
// other property has, and returns the original names by alias.
func renameProperties(root object) map[string]string {
	names, aliases, originals := newNamer(), map[string]string{}, map[string]string{}
	walk(root, func(s object) {
		properties, _ := s["properties"].(object)
		for name := range properties {
			names.taken[name] = true
		}
	})
	for _, name := range slices.Sorted(maps.Keys(names.taken)) {
		if !safeName.MatchString(name) {
			aliases[name] = names.take(name)
			originals[aliases[name]] = name
		}
	}
	renameList := func(v any) {
		list, _ := v.([]any)
		for i, name := range list {
			if name, ok := name.(string); ok && aliases[name] != "" {
				list[i] = aliases[name]
			}
		}
	}
	walk(root, func(s object) {
		renameList(s["required"])
		for _, keyword := range []string{"properties", "dependentSchemas", "dependentRequired"} {
			members, _ := s[keyword].(object)
			for _, name := range slices.Collect(maps.Keys(members)) {
				member := members[name]
				renameList(member)
				if aliases[name] == "" {
					continue
				}
				delete(members, name)
				members[aliases[name]] = member
				if property, ok := member.(object); ok && keyword == "properties" {
					describe(property, fmt.Sprintf("Stands for %q.", name))
					delete(s, "propertyNames") // the alias may not fit it
				}
			}
		}
	})
	return originals
}

// Aliases is the property names that [Safe] changed. The zero value has none.
type Aliases struct {
	root      object
	originals map[string]string
}

// Restore returns a model's arguments with the server's own names. It follows the
// schema, so a key of a free-form object stays as it is, as do numbers and order.
func (a Aliases) Restore(arguments json.RawMessage) (json.RawMessage, error) {
	if len(a.originals) == 0 {
		return arguments, nil
	}
	value, err := hujson.Parse(arguments)
	if err == nil {
		err = a.restore(value, []object{a.root})
	}
	return value.Pack(), err
}

func (a Aliases) restore(value hujson.Value, schemas []object) error {
	switch v := value.Value.(type) {
	case *hujson.Array:
		schemas = a.withBranches(schemas)
		for i, element := range v.Elements {
			if err := a.restore(element, elementSchemas(schemas, i)); err != nil {
				return err
			}
		}
	case *hujson.Object:
		schemas = a.withBranches(schemas)
		given := map[string]bool{}
		for _, member := range v.Members {
			given[member.Name.Value.(hujson.Literal).String()] = true
		}
		for i, member := range v.Members {
			name := member.Name.Value.(hujson.Literal).String()
			subs, named := memberSchemas(schemas, name)
			if original, ok := a.originals[name]; ok && named {
				if given[original] {
					return fmt.Errorf("%q and %q are one argument; give only %[1]q", name, original)
				}
				v.Members[i].Name.Value = hujson.String(original)
			}
			if err := a.restore(member.Value, subs); err != nil {
				return err
			}
		}
	}
	return nil
}

// withBranches adds every schema that may apply to the same value.
func (a Aliases) withBranches(pending []object) (all []object) {
	for seen := map[identity]bool{}; len(pending) > 0; pending = pending[1:] {
		s := pending[0]
		if s == nil || seen[identify(s)] {
			continue
		}
		seen[identify(s)], all = true, append(all, s)
		pending = append(pending, subschemas(s, "allOf", "anyOf", "oneOf", "if", "then", "else", "dependentSchemas")...)
		if ref, ok := s["$ref"].(string); ok {
			pending = append(pending, lookUp(a.root, ref))
		}
	}
	return all
}

func elementSchemas(schemas []object, i int) (subs []object) {
	for _, s := range schemas {
		if tuple, _ := s["prefixItems"].([]any); i < len(tuple) {
			sub, _ := tuple[i].(object)
			subs = append(subs, sub)
		} else {
			subs = append(subs, subschemas(s, "items", "contains", "unevaluatedItems")...)
		}
	}
	return subs
}

// memberSchemas also reports whether any of the schemas has a property of that name.
func memberSchemas(schemas []object, name string) (subs []object, named bool) {
	for _, s := range schemas {
		properties, _ := s["properties"].(object)
		required, _ := s["required"].([]any)
		sub, listed := properties[name].(object)
		if named = named || listed || slices.Contains(required, any(name)); listed {
			subs = append(subs, sub)
		} else {
			subs = append(subs, subschemas(s, "patternProperties", "additionalProperties", "unevaluatedProperties")...)
		}
	}
	return subs, named
}
