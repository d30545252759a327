package record

import (
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"reflect"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// A Failure is the stored form of a Go error. It keeps enough for [Failure.Replay] to
// answer errors.Is and errors.As as the error did, in another process.
type Failure struct {
	Text string `json:"text"`
	// RawText is set too if the text is not UTF-8, which JSON would change.
	RawText []byte `json:"rawText,omitempty"`
	// Chain has the error and those that it wraps, in the order that errors.As tries them.
	Chain []link `json:"chain,omitempty"`
	// Matches has the text of each of standardErrors that errors.Is matched.
	Matches []string `json:"matches,omitempty"`
	// Partial says that some of the chain is missing.
	Partial bool `json:"partial,omitempty"`
}

// A link is one error in a chain.
type link struct {
	Type    string   `json:"type"`
	ID      string   `json:"id"`                // its [fingerprint]
	Methods []string `json:"methods,omitempty"` // besides Error

	// What its methods of these names returned, if it has them.
	Timeout   bool `json:"timeout,omitempty"`
	Temporary bool `json:"temporary,omitempty"`

	Value  json.RawMessage            `json:"value,omitempty"`  // unless it is a struct
	Fields map[string]json.RawMessage `json:"fields,omitempty"` // exported, and not zero
	Errors map[string]*Failure        `json:"errors,omitempty"` // such fields of type error
	// Lost says that the above are not enough to rebuild it.
	Lost bool `json:"lost,omitempty"`
}

// standardErrors are often matched through an Is method, which a replay cannot call.
var standardErrors = []error{
	context.Canceled, context.DeadlineExceeded, os.ErrDeadlineExceeded, errors.ErrUnsupported, io.EOF, io.ErrUnexpectedEOF,
	fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, fs.ErrClosed,
}

const (
	maxChain = 64
	maxLinks = 4 * maxChain // in all, with those of the errors in fields
	// Errors in the fields of errors are kept to this depth. Each repeats part of the chain.
	maxFieldDepth = 3
)

// EncodeFailure returns the JSON of err's [Failure], in about limit bytes at most.
func EncodeFailure(err error, limit int) json.RawMessage {
	f := describe(err, maxFieldDepth, new(maxLinks))
	encoded, err := json.Marshal(f)
	if err != nil || len(encoded) > limit {
		encoded, _ = json.Marshal(Failure{Text: f.Text[:min(len(f.Text), limit/8)], Matches: f.Matches, Partial: true}) // an escape takes up to six bytes
	}
	return encoded
}

// DecodeFailure is the inverse of [EncodeFailure].
func DecodeFailure(stored []byte) (*Failure, error) {
	f := new(Failure)
	if err := json.Unmarshal(stored, f); err != nil {
		return nil, fmt.Errorf("reading a stored failure: %w", err)
	}
	return f, nil
}

func describe(err error, depth int, linksLeft *int) (f *Failure) {
	f = new(Failure)
	defer func() {
		if recover() != nil { // such as from the methods of a nil pointer
			f.Text, f.Partial = fmt.Sprint(err), true
		}
	}()
	if f.Text = err.Error(); !utf8.ValidString(f.Text) {
		f.RawText = []byte(f.Text)
	}
	f.addChain(err, depth, linksLeft)
	if f.Partial {
		return f // errors.Is would not return from a chain that is a loop
	}
	for _, standard := range standardErrors {
		if errors.Is(err, standard) {
			f.Matches = append(f.Matches, standard.Error())
		}
	}
	return f
}

func (f *Failure) addChain(err error, depth int, linksLeft *int) {
	if err == nil {
		return
	}
	if replayed, ok := err.(*replayedError); ok { //nolint:errorlint // this walks the chain itself
		f.Chain, f.Partial = append(f.Chain, replayed.Chain...), f.Partial || replayed.Partial
		return
	}
	if *linksLeft--; len(f.Chain) >= maxChain || *linksLeft < 0 {
		f.Partial = true
		return
	}
	f.Chain = append(f.Chain, newLink(err, depth, linksLeft))
	switch err := err.(type) { //nolint:errorlint // as above
	case interface{ Unwrap() error }:
		f.addChain(err.Unwrap(), depth, linksLeft)
	case interface{ Unwrap() []error }:
		for _, inner := range err.Unwrap() {
			f.addChain(inner, depth, linksLeft)
		}
	}
}

var (
	errorType    = reflect.TypeFor[error]()
	rpcErrorType = reflect.TypeFor[*jsonrpc.Error]()
)

func typeName(t reflect.Type) string {
	if t.Kind() == reflect.Pointer {
		return "*" + typeName(t.Elem())
	}
	if t.Name() == "" {
		return t.String()
	}
	return t.PkgPath() + "." + t.Name()
}

// fingerprint tells apart errors of one type: by their text and, for a type that == compares
// by value, by that value. It is a digest, since each link repeats the text of the next.
func fingerprint(err error) string {
	text, _ := textOf(err)
	if reflect.TypeOf(err).Kind() != reflect.Pointer {
		if value := fmt.Sprintf("%#v", err); !strings.Contains(value, ")(0x") { // an address differs in each process
			text += value
		}
	}
	return Digest([]byte(text))
}

// textOf is err.Error(), which may panic for an error that is only partly filled in.
func textOf(err error) (text string, ok bool) {
	defer func() { ok = recover() == nil }()
	return err.Error(), true
}

func newLink(err error, depth int, linksLeft *int) link {
	value := reflect.ValueOf(err)
	l := link{Type: typeName(value.Type()), ID: fingerprint(err)}
	for method := range value.Type().Methods() {
		if method.Name != "Error" {
			l.Methods = append(l.Methods, method.Name)
		}
	}
	if err, ok := err.(interface{ Timeout() bool }); ok {
		l.Timeout = err.Timeout()
	}
	if err, ok := err.(interface{ Temporary() bool }); ok {
		l.Temporary = err.Temporary()
	}
	switch value = reflect.Indirect(value); value.Kind() {
	case reflect.Invalid:
		l.Lost = true
	case reflect.Struct:
		l.addFields(value, depth, linksLeft)
	default:
		l.Value = encodeField(value)
		l.Lost = l.Value == nil
	}
	return l
}

func (l *link) addFields(value reflect.Value, depth int, linksLeft *int) {
	l.Fields, l.Errors = map[string]json.RawMessage{}, map[string]*Failure{}
	exported := false
	for _, field := range reflect.VisibleFields(value.Type()) {
		if !field.IsExported() || field.Anonymous && field.Type.Kind() == reflect.Struct { // its own fields follow
			continue
		}
		exported = true
		v, err := value.FieldByIndexErr(field.Index)
		switch {
		case err != nil || v.IsZero():
		case field.Type == errorType && depth > 0:
			l.Errors[field.Name] = describe(v.Interface().(error), depth-1, linksLeft)
		case field.Tag.Get("json") == "-" && !v.CanInt() && !v.CanUint() && v.Kind() != reflect.Bool:
			l.Lost = true // it may be a secret
		default:
			l.Fields[field.Name] = encodeField(v)
			l.Lost = l.Lost || l.Fields[field.Name] == nil
		}
	}
	// With no exported fields, what a handler reads must come from the others.
	if l.Lost = l.Lost || !exported && !value.IsZero(); l.Lost {
		l.Fields, l.Errors = nil, nil
	}
}

// encodeField returns nil unless v reads back from JSON as it is.
func encodeField(v reflect.Value) json.RawMessage {
	encoded, err := json.Marshal(v.Interface())
	decoded := reflect.New(v.Type())
	if err != nil || json.Unmarshal(encoded, decoded.Interface()) != nil || !sameValue(v, decoded.Elem()) {
		return nil
	}
	dropCredentials(decoded)
	if encoded, err = json.Marshal(decoded.Elem().Interface()); err != nil {
		return nil
	}
	return encoded
}

// sameValue is reflect.DeepEqual, except that it trusts a type that decodes itself, such as
// time.Time, and takes empty for nil.
func sameValue(a, b reflect.Value) bool {
	if !a.IsValid() || !b.IsValid() || a.Type() != b.Type() {
		return !a.IsValid() && !b.IsValid()
	}
	if t := reflect.PointerTo(a.Type()); a.CanInterface() &&
		(t.Implements(reflect.TypeFor[json.Unmarshaler]()) || t.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())) {
		return true
	}
	same := true
	switch a.Kind() {
	case reflect.Pointer, reflect.Interface:
		return sameValue(a.Elem(), b.Elem())
	case reflect.Struct:
		for i := 0; same && i < a.NumField(); i++ {
			same = sameValue(a.Field(i), b.Field(i))
		}
	case reflect.Slice, reflect.Array:
		same = a.Len() == b.Len()
		for i := 0; same && i < a.Len(); i++ {
			same = sameValue(a.Index(i), b.Index(i))
		}
	case reflect.Map:
		same = a.Len() == b.Len()
		for entry := a.MapRange(); same && entry.Next(); {
			same = sameValue(entry.Value(), b.MapIndex(entry.Key()))
		}
	case reflect.Func:
		return a.IsNil()
	default:
		return a.Equal(b)
	}
	return same
}
