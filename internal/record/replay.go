package record

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

// ReplayHooks are called when a replayed error cannot answer as the original would have.
type ReplayHooks struct {
	// Lost is called when errors.As asks for a type that the original had, and that
	// cannot be rebuilt.
	Lost func(goType string)
	// Unsure is called when the answer is no, but an Is or As method of the original
	// might have said yes.
	Unsure func()
}

// Replay returns an error that stands for the original. It has the same text,
// errors.Is matches an error of the same type and text as any in the original's chain,
// and errors.As gives a new value with the same exported fields.
func (f *Failure) Replay(hooks ReplayHooks) error {
	e := &replayedError{f, hooks}
	if len(f.Chain) != 1 {
		return e
	}
	// These are the errors that programs and the SDK compare, or check the type of, directly.
	only := &f.Chain[0]
	if i := slices.IndexFunc(standardErrors, only.equals); i >= 0 {
		return standardErrors[i]
	}
	if only.Type == typeName(rpcErrorType) {
		if rebuilt, ok := only.rebuild(rpcErrorType, hooks); ok {
			return rebuilt.Interface().(error)
		}
	}
	return e
}

// replayAsField is Replay for an error inside another, whose Timeout and Temporary methods
// may look for the same on it.
func (f *Failure) replayAsField(hooks ReplayHooks) error {
	err := f.Replay(hooks)
	if _, standIn := err.(*replayedError); standIn && len(f.Chain) > 0 && (f.Chain[0].Timeout || f.Chain[0].Temporary) { //nolint:errorlint // not its chain
		return &netError{err, f.Chain[0]}
	}
	return err
}

type replayedError struct {
	*Failure
	hooks ReplayHooks
}

func (e *replayedError) Error() string { return cmp.Or(string(e.RawText), e.Text) }

func (e *replayedError) Is(target error) bool {
	if slices.Contains(standardErrors, target) {
		if matched := slices.Contains(e.Matches, target.Error()); matched || !e.Partial {
			return matched
		}
	}
	unsure := e.Partial
	for _, l := range e.Chain {
		if l.equals(target) {
			return true
		}
		if !slices.Contains(l.Methods, "Is") || l.isStandard() {
			continue
		}
		// The method can be called only if the target happens to supply its type.
		if t := reflect.TypeOf(target); l.Type == typeName(t) {
			if rebuilt, ok := l.rebuild(t, e.hooks); ok {
				if err, ok := rebuilt.Interface().(interface{ Is(error) bool }); ok && err.Is(target) {
					return true
				}
				continue
			}
		}
		unsure = true
	}
	if unsure {
		e.hooks.Unsure()
	}
	return false
}

func (e *replayedError) As(target any) bool {
	out := reflect.ValueOf(target).Elem()
	unsure := e.Partial
	for _, l := range e.Chain {
		if !l.assignableTo(out.Type()) {
			unsure = unsure || slices.Contains(l.Methods, "As")
			continue
		}
		rebuilt, ok := reflect.ValueOf(&netError{e, l}), true
		if !rebuilt.Type().AssignableTo(out.Type()) {
			rebuilt, ok = l.rebuild(out.Type(), e.hooks)
		}
		if ok {
			out.Set(rebuilt)
		} else {
			e.hooks.Lost(l.Type)
		}
		return ok
	}
	if unsure {
		e.hooks.Unsure()
	}
	return false
}

// A netError serves errors.As for net.Error, and for the interfaces that are part of it.
type netError struct {
	error
	link link
}

func (e *netError) Timeout() bool   { return e.link.Timeout }
func (e *netError) Temporary() bool { return e.link.Temporary }
func (e *netError) Unwrap() error   { return e.error }

// isStandard reports whether the link's type is from one of the standard packages whose Is
// methods match only standardErrors.
func (l *link) isStandard() bool {
	path, _, _ := strings.Cut(strings.TrimLeft(l.Type, "*"), ".")
	return slices.Contains([]string{"syscall", "net", "net/http", "os", "internal/poll"}, path)
}

func (l *link) equals(err error) bool {
	return l.Type == typeName(reflect.TypeOf(err)) && l.ID == fingerprint(err)
}

func (l *link) assignableTo(t reflect.Type) bool {
	if t.Kind() != reflect.Interface {
		return l.Type == typeName(t)
	}
	for method := range t.Methods() {
		// Reflection does not list unexported methods, but only their package can declare them.
		if !method.IsExported() && !strings.HasPrefix(strings.TrimLeft(l.Type, "*"), method.PkgPath+".") ||
			method.IsExported() && method.Name != "Error" && !slices.Contains(l.Methods, method.Name) {
			return false
		}
	}
	return true
}

// rebuild returns a value of type t, which must be the link's own or an interface.
func (l *link) rebuild(t reflect.Type, hooks ReplayHooks) (_ reflect.Value, ok bool) {
	if l.Lost || t.Kind() == reflect.Interface {
		return reflect.Value{}, false
	}
	rebuilt := reflect.New(t).Elem()
	value := rebuilt
	if t.Kind() == reflect.Pointer {
		rebuilt.Set(reflect.New(t.Elem()))
		value = rebuilt.Elem()
	}
	if l.Value != nil || value.Kind() != reflect.Struct {
		return rebuilt, json.Unmarshal(l.Value, value.Addr().Interface()) == nil
	}
	set := 0
	for _, field := range reflect.VisibleFields(value.Type()) { // an embedded pointer comes before its fields
		encoded, inner := l.Fields[field.Name], l.Errors[field.Name]
		if encoded == nil && inner == nil {
			continue
		}
		v, err := value.FieldByIndexErr(field.Index)
		switch {
		case err != nil || !v.CanSet():
		case inner != nil && field.Type == errorType:
			v.Set(reflect.ValueOf(inner.replayAsField(hooks)))
			set++
		case json.Unmarshal(encoded, v.Addr().Interface()) == nil:
			set++
		}
	}
	_, printable := textOf(rebuilt.Interface().(error))
	return rebuilt, printable && set == len(l.Fields)+len(l.Errors) // a field may have gone from the type since
}
