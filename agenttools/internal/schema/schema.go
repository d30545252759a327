// Package schema rewrites a tool's input schema into a form that model
// providers accept. The result may allow more than the original, which the
// server still enforces.
package schema

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

type object = map[string]any

// Keywords, by what they hold.
var (
	schemaMaps  = []string{"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
	schemaLists = []string{"allOf", "anyOf", "oneOf", "prefixItems"}
	oneSchema   = []string{"items", "additionalProperties", "unevaluatedProperties", "propertyNames", "contains", "not", "if", "then", "else"}
	notAtRoot   = []string{"$ref", "$schema", "allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else", "definitions"}
)

// Safe returns a copy of input whose root is a plain object with properties.
func Safe(input any) map[string]any {
	root := clone(input)
	walk(root, repair)
	shape := (&flattener{root: root, seen: map[string]shape{}}).flatten(root)

	// References into keywords that leave the root must follow them.
	moved := object{}
	for _, keyword := range notAtRoot {
		if value, ok := root[keyword]; ok {
			moved[keyword] = value
			delete(root, keyword)
		}
	}
	root["type"], root["properties"] = "object", shape.properties()
	delete(root, "required")
	if len(shape.required) > 0 {
		root["required"] = slices.Sorted(maps.Keys(shape.required))
	}
	relocate(root, moved)
	return root
}

func clone(input any) object {
	var root object
	if data, err := json.Marshal(input); err == nil {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		_ = decoder.Decode(&root) // anything but an object says nothing of the arguments
	}
	if root == nil {
		return object{}
	}
	plainNumbers(root)
	return root
}

// plainNumbers is for encoders that would write a json.Number as a string.
func plainNumbers(v any) any {
	switch v := v.(type) {
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		f, _ := v.Float64() // the decoder checked its form
		return f
	case []any:
		for i := range v {
			v[i] = plainNumbers(v[i])
		}
	case object:
		for key := range v {
			v[key] = plainNumbers(v[key])
		}
	}
	return v
}

// walk visits s and then each schema in it. It follows no references.
func walk(s object, visit func(object)) {
	visit(s)
	descend := func(v any) {
		if sub, ok := v.(object); ok {
			walk(sub, visit)
		}
	}
	for _, keyword := range schemaMaps {
		subs, _ := s[keyword].(object)
		for _, sub := range subs {
			descend(sub)
		}
	}
	for _, keyword := range schemaLists {
		subs, _ := s[keyword].([]any)
		for _, sub := range subs {
			descend(sub)
		}
	}
	for _, keyword := range oneSchema {
		descend(s[keyword])
	}
}

// repair replaces boolean schemas, older drafts' spellings and arrays with no items.
func repair(s object) {
	maps.DeleteFunc(s, func(keyword string, v any) bool { return v == nil && keyword != "default" && keyword != "const" })
	if _, ok := s["required"].([]any); !ok {
		delete(s, "required")
	}
	for flag, bound := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if exclusive, ok := s[flag].(bool); ok {
			delete(s, flag)
			if exclusive && s[bound] != nil {
				s[flag] = s[bound]
				delete(s, bound)
			}
		}
	}
	if tuple, ok := s["items"].([]any); ok {
		s["prefixItems"] = tuple
		delete(s, "additionalItems")
	}
	types, _ := s["type"].([]any)
	if _, ok := s["items"].(object); !ok && (s["items"] != nil || s["type"] == "array" || slices.Contains(types, any("array"))) {
		s["items"] = object{}
	}
	for _, keyword := range schemaMaps {
		subs, _ := s[keyword].(object)
		for name, sub := range subs {
			if sub == false && keyword == "properties" {
				delete(subs, name)
			} else if _, ok := sub.(object); !ok {
				subs[name] = object{}
			}
		}
	}
	for _, keyword := range schemaLists {
		subs, _ := s[keyword].([]any)
		for i, sub := range subs {
			if _, ok := sub.(object); !ok {
				subs[i] = object{}
			}
		}
	}
}

// relocate puts under $defs each moved keyword that a reference still needs.
func relocate(root, moved object) {
	defs, _ := root["$defs"].(object)
	if defs == nil {
		defs = object{}
	}
	free := func(name string) string {
		for defs[name] != nil {
			name += "_"
		}
		return name
	}
	homes := map[string]string{} // old reference to new
	old, _ := moved["definitions"].(object)
	for _, name := range slices.Sorted(maps.Keys(old)) {
		home := free(name)
		defs[home], homes["definitions/"+name] = old[name], home
	}
	for _, keyword := range schemaLists {
		branches, _ := moved[keyword].([]any)
		for i, branch := range branches {
			homes[keyword+"/"+strconv.Itoa(i)] = ""
			moved[keyword+"/"+strconv.Itoa(i)] = branch
		}
	}
	var rewrite func(object)
	rewrite = func(s object) {
		ref, _ := s["$ref"].(string)
		path := pointer(ref)
		if len(path) < 2 {
			return
		}
		key := path[0] + "/" + path[1]
		home, ok := homes[key]
		if !ok {
			return
		}
		unplaced := home == ""
		if unplaced {
			home = free(path[0] + path[1])
			defs[home], homes[key] = moved[key], home
		}
		s["$ref"] = reference(append([]string{"$defs", home}, path[2:]...))
		if unplaced {
			walk(defs[home].(object), rewrite)
		}
	}
	delete(root, "$defs")
	walk(object{"$defs": maps.Clone(defs)}, rewrite)
	walk(root, rewrite)
	if len(defs) > 0 {
		root["$defs"] = defs
	}
}

var (
	unescape = strings.NewReplacer("~1", "/", "~0", "~")
	escape   = strings.NewReplacer("/", "~1", "~", "~0")
)

// pointer returns the path of a local reference, or nil.
func pointer(ref string) []string {
	ref, local := strings.CutPrefix(ref, "#/")
	if !local {
		return nil
	}
	if decoded, err := url.PathUnescape(ref); err == nil {
		ref = decoded
	}
	path := strings.Split(ref, "/")
	for i := range path {
		path[i] = unescape.Replace(path[i])
	}
	return path
}

func reference(path []string) string {
	ref := "#"
	for _, step := range path {
		ref += "/" + url.PathEscape(escape.Replace(step))
	}
	return ref
}
