package record

import (
	"maps"
	"net/http"
	"reflect"
	"slices"
)

var credentialHeaders = []string{"Authorization", "Proxy-Authorization", "Cookie", "Set-Cookie", "Api-Key", "X-Api-Key"}

// dropCredentials deletes them from each [http.Header] in v, which has been decoded from JSON.
// The errors of HTTP clients often carry headers, and no token may be stored readable.
func dropCredentials(v reflect.Value) {
	if !v.IsValid() || !v.CanInterface() {
		return
	}
	if header, ok := v.Interface().(http.Header); ok {
		maps.DeleteFunc(header, func(name string, _ []string) bool {
			return slices.Contains(credentialHeaders, http.CanonicalHeaderKey(name))
		})
		return
	}
	switch v.Kind() {
	case reflect.Pointer:
		dropCredentials(v.Elem())
	case reflect.Struct:
		for _, field := range v.Fields() {
			dropCredentials(field)
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, element := range v.Seq2() {
			dropCredentials(element)
		}
	}
}
