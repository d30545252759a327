package schema

import (
	"encoding/json"
	"maps"
	"slices"
)

// A shape is what a schema says of an object's properties, through every
// reference and combination.
type shape struct {
	variants map[string]map[string]any // each property's distinct schemas: by its name, then by their JSON
	required map[string]bool
}

func (s shape) add(other shape) {
	for name, variants := range other.variants {
		if s.variants[name] == nil {
			s.variants[name] = map[string]any{}
		}
		maps.Copy(s.variants[name], variants)
	}
}

// properties returns each property's schema. One that has several becomes an anyOf of them.
func (s shape) properties() object {
	properties := object{}
	for name, variants := range s.variants {
		var union []any
		for _, key := range slices.Sorted(maps.Keys(variants)) {
			union = append(union, variants[key])
		}
		if properties[name] = union[0]; len(union) > 1 {
			properties[name] = object{"anyOf": union}
		}
	}
	return properties
}

// A flattener finds the shape of a schema within root.
type flattener struct {
	root object
	seen map[string]shape // by reference, which ends cycles and saves repeats
}

func (f *flattener) flatten(v any) shape {
	s, _ := v.(object)
	flat := shape{variants: map[string]map[string]any{}, required: map[string]bool{}}
	properties, _ := s["properties"].(object)
	for name, property := range properties {
		encoded, _ := json.Marshal(property) // it was decoded from JSON
		flat.variants[name] = map[string]any{string(encoded): property}
	}
	required, _ := s["required"].([]any)
	for _, name := range required {
		if name, ok := name.(string); ok {
			flat.required[name] = true
		}
	}

	all := f.branches(s["allOf"])
	if ref, ok := s["$ref"].(string); ok {
		all = append(all, f.follow(ref))
	}
	for _, part := range all {
		flat.add(part)
		maps.Copy(flat.required, part.required)
	}
	for _, keyword := range []string{"anyOf", "oneOf"} { // a property is required only if every branch requires it
		branches, requiredBy := f.branches(s[keyword]), map[string]int{}
		for _, branch := range branches {
			flat.add(branch)
			for name := range branch.required {
				if requiredBy[name]++; requiredBy[name] == len(branches) {
					flat.required[name] = true
				}
			}
		}
	}
	return flat
}

func (f *flattener) branches(v any) (shapes []shape) {
	list, _ := v.([]any)
	for _, branch := range list {
		shapes = append(shapes, f.flatten(branch))
	}
	return shapes
}

func (f *flattener) follow(ref string) shape {
	if known, ok := f.seen[ref]; ok {
		return known
	}
	f.seen[ref] = shape{}
	f.seen[ref] = f.flatten(lookUp(f.root, ref))
	return f.seen[ref]
}
