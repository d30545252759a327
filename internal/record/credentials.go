package record

import (
	"maps"
	"net/http"
	"reflect"
	"slices"
)

var credentialHeaders = []string{"Authorization", "Proxy-Authorization", "Cookie", "Set-Cookie", "Api-Key", "X-Api-Key"}

// dropCredentials deletes credentialHeaders from each [http.Header] in v, which has been decoded
// from JSON. The errors of HTTP clients often carry headers, and no token may be stored readable.
func dropCredentials(v reflect.Value) {
	if v.IsValid() && v.CanInterface() && v.Type() == reflect.TypeFor[http.Header]() {
		maps.DeleteFunc(v.Interface().(http.Header), func(name string, _ []string) bool {
			return slices.Contains(credentialHeaders, http.CanonicalHeaderKey(name))
		})
		return
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		dropCredentials(v.Elem())
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() || field.Anonymous { // JSON has the fields of an embedded struct of any type
				dropCredentials(value)
			}
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, element := range v.Seq2() {
			dropCredentials(element)
		}
	}
}
