package schema

import (
	"maps"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

const defsPrefix = "#/$defs/"

// An identity is the address of a schema's map, which tells apart two schemas that are equal.
type identity uintptr

func identify(s object) identity { return identity(reflect.ValueOf(s).Pointer()) }

// hoistReferences leaves only references to the root and to members of its $defs,
// which are all that OpenAI takes. Each target moves to $defs and leaves a reference in
// its place, since copying targets could grow the schema without bound. A reference that
// leads nowhere is dropped.
func hoistReferences(root object) {
	var (
		schemas []object
		seen    = map[identity]bool{}
		// byName has anchors, IDs and definitions, wherever they are. Generators that
		// put one schema inside another leave references that start from the inner root.
		byName = map[string]object{}
	)
	remember := func(name string, s object) {
		if byName[name] == nil {
			byName[name] = s
		}
	}
	var collect func(s object)
	collect = func(s object) {
		if seen[identify(s)] {
			return
		}
		seen[identify(s)], schemas = true, append(schemas, s)
		for keyword, prefix := range map[string]string{"$id": "", "$anchor": "#"} {
			if name, ok := s[keyword].(string); ok {
				remember(prefix+name, s)
			}
		}
		for _, keyword := range []string{"$defs", "definitions"} {
			defs, _ := s[keyword].(object)
			for name, def := range defs {
				def, _ := def.(object)
				remember("#/"+keyword+"/"+name, def)
			}
		}
		for _, sub := range subschemas(s, anySchemas...) {
			collect(sub)
		}
	}
	collect(root)

	targets, names := map[string]object{}, newNamer()
	newRefs := map[identity]string{identify(root): "#"} // the new reference to each target
	for i := 0; i < len(schemas); i++ {                 // schemas grows when a target is under an unknown keyword
		s := schemas[i]
		ref, ok := s["$ref"].(string)
		if !ok {
			continue
		}
		target := lookUp(root, ref)
		if target == nil {
			target = byName[ref]
		}
		if target == nil {
			delete(s, "$ref")
			continue
		}
		if newRefs[identify(target)] == "" {
			name := names.take(lastStep(ref))
			targets[name], newRefs[identify(target)] = target, defsPrefix+name
			collect(target)
		}
		s["$ref"] = newRefs[identify(target)]
	}

	for _, s := range schemas {
		for _, keyword := range []string{"$defs", "definitions", "$id", "$anchor"} {
			delete(s, keyword)
		}
	}
	defs := object{}
	for name, target := range targets {
		defs[name] = maps.Clone(target)
		clear(target)
		target["$ref"] = defsPrefix + name
	}
	if len(defs) > 0 {
		root["$defs"] = defs
	}
}

var unescape = strings.NewReplacer("~1", "/", "~0", "~")

func lastStep(ref string) string { return unescape.Replace(ref[strings.LastIndex(ref, "/")+1:]) }

// lookUp returns the schema that a JSON pointer in a reference leads to, or nil.
func lookUp(root object, ref string) object {
	if decoded, err := url.PathUnescape(ref); err == nil {
		ref = decoded
	}
	steps := strings.Split(ref, "/")
	if steps[0] != "#" {
		return nil
	}
	var (
		at    any  = root
		inMap bool // at holds schemas by name, and is not one
	)
	for _, step := range steps[1:] {
		parent, _ := at.(object)
		list, _ := at.([]any)
		at, inMap = parent[unescape.Replace(step)], !inMap && slices.Contains(schemaMaps, step)
		if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(list) {
			at = list[i]
		}
	}
	if target, ok := at.(object); ok && !inMap {
		return target
	}
	return nil
}
