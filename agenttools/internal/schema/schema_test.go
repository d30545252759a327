package schema

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/jsonschema-go/jsonschema"
)

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return value
}

func TestSafe(t *testing.T) {
	const empty = `{"type":"object","properties":{}}`
	for _, c := range []struct{ name, in, want string }{
		{"empty", `{}`, empty},
		{"null", `null`, empty},
		{"true", `true`, empty},
		{"null members", `{"$schema":"http://json-schema.org/draft-07/schema#","properties":null,"required":null}`, empty},
		{"a reference to itself", `{"$ref":"#"}`, empty},
		{"a dangling reference", `{"$ref":"#/$defs/gone/0"}`, empty},
		{
			"already safe",
			`{"type":"object","properties":{"not":{"const":null,"default":{"type":"array"}}},"required":["not"],"additionalProperties":false}`,
			`{"type":"object","properties":{"not":{"const":null,"default":{"type":"array"}}},"required":["not"],"additionalProperties":false}`,
		},
		{
			"a recursive reference",
			`{"$ref":"#/definitions/a~1node","definitions":{"a/node":{"properties":{"next":{"$ref":"#/definitions/a~1node"}}}}}`,
			`{"type":"object","properties":{"next":{"$ref":"#/$defs/a~1node"}},"$defs":{"a/node":{"properties":{"next":{"$ref":"#/$defs/a~1node"}}}}}`,
		},
		{
			"a union",
			`{"anyOf":[{"properties":{"op":{"const":"a"},"x":{}},"required":["op","x"]},{"properties":{"op":{"const":"b"}},"required":["op"]}]}`,
			`{"type":"object","properties":{"op":{"anyOf":[{"const":"a"},{"const":"b"}]},"x":{}},"required":["op"]}`,
		},
		{
			"an intersection",
			`{"allOf":[{"properties":{"a":{}},"required":["a"]},{"properties":{"b":{}},"required":["b"]},true],"not":{"required":["c"]}}`,
			`{"type":"object","properties":{"a":{},"b":{}},"required":["a","b"]}`,
		},
		{
			"a reference into a union",
			`{"oneOf":[{"properties":{"a":{"type":"string"}}},{"properties":{"b":{"$ref":"#/oneOf/0/properties/a"}}}]}`,
			`{"type":"object","properties":{"a":{"type":"string"},"b":{"$ref":"#/$defs/oneOf0/properties/a"}},"$defs":{"oneOf0":{"properties":{"a":{"type":"string"}}}}}`,
		},
		{
			"booleans, arrays and old drafts",
			`{"properties":{"any":true,"never":false,"list":{"type":["array","null"]},"pair":{"items":[true]},"n":{"minimum":0,"exclusiveMinimum":true,"required":true}}}`,
			`{"type":"object","properties":{"any":{},"list":{"type":["array","null"],"items":{}},"pair":{"prefixItems":[{}],"items":{}},"n":{"exclusiveMinimum":0}}}`,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			in := decode[any](t, c.in)
			got, err := json.Marshal(Safe(in))
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(decode[any](t, c.want), decode[any](t, string(got))); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
			if diff := cmp.Diff(decode[any](t, c.in), in); diff != "" {
				t.Errorf("the original changed:\n%s", diff)
			}
			if _, err := decode[*jsonschema.Schema](t, string(got)).Resolve(nil); err != nil {
				t.Errorf("the result does not resolve: %v", err)
			}
		})
	}
}

func TestSafeEndsOnReferencesThatDoubleAndLoop(t *testing.T) {
	var defs []string
	for i := range 200 {
		defs = append(defs, fmt.Sprintf(`"d%d":{"properties":{"p%[1]d":{}},"allOf":[{"$ref":"#/$defs/d%d"},{"$ref":"#/$defs/d%[2]d"}]}`, i, (i+1)%200))
	}
	got := Safe(json.RawMessage(`{"$ref":"#/$defs/d0","$defs":{` + strings.Join(defs, ",") + `}}`))
	if n := len(got["properties"].(object)); n != 200 {
		t.Errorf("got %d properties, want 200", n)
	}
}
