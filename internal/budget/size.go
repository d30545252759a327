package budget

import "reflect"

// SizeOf estimates the length of v's JSON without encoding v, since that would take the very
// memory that the caller has yet to get room for.
func SizeOf(v any) int {
	var e estimate
	e.add(reflect.ValueOf(v), 0)
	return int(e)
}

type estimate int

// These end the walk of a value that refers to itself.
const (
	maxDepth    = 100
	maxEstimate = Default
)

func (e *estimate) add(v reflect.Value, depth int) {
	const overhead = 4 // punctuation, or a short number
	if *e += overhead; depth > maxDepth || *e > maxEstimate {
		return
	}
	switch v.Kind() {
	case reflect.String:
		*e += estimate(v.Len())
	case reflect.Pointer, reflect.Interface:
		e.add(v.Elem(), depth+1)
	case reflect.Struct:
		for i := range v.NumField() {
			// JSON leaves out unexported fields, and another goroutine may be changing them.
			if field := v.Field(i); field.CanInterface() {
				e.add(field, depth+1)
			}
		}
	case reflect.Map:
		for entry := v.MapRange(); entry.Next(); {
			e.add(entry.Key(), depth+1)
			e.add(entry.Value(), depth+1)
		}
	case reflect.Slice, reflect.Array:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			*e += estimate(v.Len())
			return
		}
		for i := range v.Len() {
			e.add(v.Index(i), depth+1)
		}
	}
}
