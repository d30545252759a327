// Package schema rewrites a tool's input schema into a form that model
// providers accept. The result may allow more than the original, which the
// server still enforces.
package schema

import (
	"bytes"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

type object = map[string]any

// Keywords, by what they hold.
var (
	schemaMaps  = []string{"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
	schemaLists = []string{"allOf", "anyOf", "oneOf", "prefixItems"}
	oneSchema   = []string{"items", "additionalItems", "unevaluatedItems", "additionalProperties", "unevaluatedProperties", "propertyNames", "contains", "not", "if", "then", "else"}
	anySchemas  = slices.Concat(schemaMaps, schemaLists, oneSchema)
	notAtRoot   = []string{"$ref", "$schema", "allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else"}
)

// Safe returns a copy of input whose root is a plain object with properties, and
// the aliases that it gave to properties whose names providers refuse.
func Safe(input any) (map[string]any, Aliases) {
	root := clone(input)
	hoistReferences(root)
	walk(root, repair)
	walk(root, dropPatterns)
	originals := renameProperties(root)
	shape := (&flattener{root: root, seen: map[string]shape{}}).flatten(root)

	for _, keyword := range notAtRoot {
		delete(root, keyword)
	}
	root["type"], root["properties"] = "object", shape.properties()
	delete(root, "required")
	if len(shape.required) > 0 {
		root["required"] = slices.Sorted(maps.Keys(shape.required))
	}
	return root, Aliases{root, originals}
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

// plainNumbers turns each json.Number in v into an int64 or a float64, since some SDKs' encoders
// would write it as a string.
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

// walk visits s and then each schema in it, in a fixed order. It follows no references.
func walk(s object, visit func(object)) {
	visit(s)
	for _, sub := range subschemas(s, anySchemas...) {
		walk(sub, visit)
	}
}

// subschemas returns the schemas that s has under the keywords.
func subschemas(s object, keywords ...string) (subs []object) {
	add := func(v any) {
		if sub, ok := v.(object); ok {
			subs = append(subs, sub)
		}
	}
	for _, keyword := range keywords {
		switch v := s[keyword].(type) {
		case []any:
			for _, sub := range v {
				add(sub)
			}
		case object:
			if !slices.Contains(schemaMaps, keyword) {
				add(v)
				continue
			}
			for _, name := range slices.Sorted(maps.Keys(v)) {
				add(v[name])
			}
		}
	}
	return subs
}

// describe adds a sentence to what a model reads of s.
func describe(s object, sentence string) {
	description, _ := s["description"].(string)
	s["description"] = strings.TrimSpace(description + "\n" + sentence)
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
