package record_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

// A replay is an error that has been stored and read back, with the hooks that it has called.
type replay struct {
	err    error
	lost   []string
	unsure bool
}

func replayOf(t *testing.T, original error) *replay {
	t.Helper()
	return replayStored(t, record.EncodeFailure(original, record.DefaultMaxResult))
}

func replayStored(t *testing.T, stored []byte) *replay {
	t.Helper()
	failure, err := record.DecodeFailure(stored)
	must.Succeed(t, err)
	r := new(replay)
	r.err = failure.Replay(record.ReplayHooks{
		Lost:   func(goType string) { r.lost = append(r.lost, goType) },
		Unsure: func() { r.unsure = true },
	})
	return r
}

var (
	errDeclined = errors.New("declined")
	errOther    = errors.New("something else")
)

// A quotaError's text leaves out its fields, so only errors.As can give them back.
type quotaError struct {
	Left  int64
	Plans []string
	Reset time.Time
	Wait  *time.Duration
}

func (*quotaError) Error() string { return "over quota" }

type statusError struct{ Code int }

func (statusError) Error() string { return "the request failed" }

type textError string

func (e textError) Error() string { return string(e) }

type embeddingError struct {
	statusError
	Region string
}

// A codeError matches any other of its code.
type codeError struct {
	Code int
	Err  error
}

func (e *codeError) Error() string { return fmt.Sprintf("code %d: %s", e.Code, e.Err.Error()) }
func (e *codeError) Unwrap() error { return e.Err }
func (e *codeError) Is(target error) bool {
	other, ok := target.(*codeError)
	return ok && other.Code == e.Code
}

// A holderError has one exported field of any type.
type holderError[T any] struct{ Field T }

func (*holderError[T]) Error() string { return "holder" }

func holding[T any](value T) error { return &holderError[T]{value} }

// listError cannot be compared with ==.
type listError []string

func (e listError) Error() string { return strings.Join(e, ", ") }

var sentinels = []error{
	errDeclined, errOther, textError("a"), textError("b"), listError{"other"}, strconv.ErrRange,
	context.Canceled, context.DeadlineExceeded, os.ErrDeadlineExceeded, errors.ErrUnsupported, io.EOF, io.ErrUnexpectedEOF,
	fs.ErrNotExist, fs.ErrExist, fs.ErrPermission, net.ErrClosed, syscall.ENOENT, syscall.ECONNREFUSED, syscall.ETIMEDOUT,
	&jsonrpc.Error{Code: 4711}, &jsonrpc.Error{Code: 1},
}

// as describes what errors.As gives a handler that asks for a T.
func as[T error](describe func(T) any) func(error) string {
	return func(err error) string {
		found, ok := errors.AsType[T](err)
		if !ok {
			return fmt.Sprint("no ", reflect.TypeFor[T]())
		}
		return fmt.Sprintf("%v: %v", reflect.TypeFor[T](), describe(found))
	}
}

var typeChecks = []func(error) string{
	as(func(e *quotaError) any { return []any{e.Left, e.Plans, e.Reset.UnixNano(), e.Wait} }),
	as(func(e statusError) any { return e.Code }),
	as(func(e embeddingError) any { return []any{e.Code, e.Region} }),
	as(func(e textError) any { return e }),
	as(func(e listError) any { return []string(e) }),
	as(func(e *codeError) any { return []any{e.Code, e.Err, errors.Is(e, errDeclined)} }),
	as(func(e *url.Error) any { return []any{e.Op, e.URL, e.Err, errors.Is(e.Err, context.DeadlineExceeded)} }),
	as(func(e *fs.PathError) any { return []any{e.Op, e.Path, e.Err, errors.Is(e, fs.ErrNotExist)} }),
	as(func(e *strconv.NumError) any { return []any{e.Func, e.Num, errors.Is(e.Err, strconv.ErrRange)} }),
	as(func(e *net.DNSError) any { return []any{e.Name, e.IsNotFound, e.Timeout()} }),
	as(func(e net.Error) any { return e.Timeout() }),
	as(func(e syscall.Errno) any { return uintptr(e) }),
	as(func(e *jsonrpc.Error) any { return []any{e.Code, e.Message, string(e.Data)} }),
}

// observe lists all that a handler can learn from err with Error, errors.Is and errors.As.
func observe(err error) []string {
	seen := []string{strconv.Quote(err.Error())}
	for _, target := range sentinels {
		seen = append(seen, fmt.Sprintf("is %T(%v): %t", target, target, errors.Is(err, target)))
	}
	for _, check := range typeChecks {
		seen = append(seen, check(err))
	}
	return seen
}

func (r *replay) expectSameAs(t *testing.T, original error) {
	t.Helper()
	got := observe(r.err)
	for i, want := range observe(original) {
		if got[i] != want {
			t.Errorf("got %s, want %s", got[i], want)
		}
	}
	if len(r.lost) > 0 {
		t.Errorf("could not rebuild %v", r.lost)
	}
}

func ordinaryErrors(t testing.TB) map[string]error {
	_, missingFile := os.Open(filepath.Join(t.TempDir(), "missing"))
	_, outOfRange := strconv.ParseInt("300", 10, 8)
	refused := &net.OpError{Op: "dial", Net: "tcp", Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}, Err: os.NewSyscallError("connect", syscall.ECONNREFUSED)}
	return map[string]error{
		"plain":               errors.New("broken <b>\x00\n"),
		"empty text":          errors.New(""),
		"sentinel":            errDeclined,
		"standard sentinel":   io.EOF,
		"chain":               fmt.Errorf("paying: %w", fmt.Errorf("card: %w", errDeclined)),
		"quoted, not wrapped": fmt.Errorf("paying: %s", errDeclined.Error()),
		"two in one format":   fmt.Errorf("%w, then %w", context.Canceled, textError("a")),
		"join":                errors.Join(errDeclined, fmt.Errorf("x: %w", statusError{404}), statusError{500}),
		"join of joins":       errors.Join(errors.Join(io.ErrUnexpectedEOF), errors.Join(missingFile, errOther)),
		"fields":              &quotaError{Left: math.MaxInt64, Plans: []string{"a"}, Reset: time.Unix(1e9, 5), Wait: new(time.Duration(0))},
		"zero fields":         &quotaError{},
		"embedded struct":     embeddingError{statusError{503}, "eu"},
		"string type":         textError("b"),
		"slice type":          listError{"x", "y"},
		"custom Is":           &codeError{7, errDeclined},
		"missing file":        missingFile,
		"number out of range": outOfRange,
		"errno":               syscall.ETIMEDOUT,
		"deadline":            context.DeadlineExceeded,
		"URL timed out":       &url.Error{Op: "Get", URL: "http://example.test/?a=1&b", Err: context.DeadlineExceeded},
		"URL refused":         &url.Error{Op: "Get", URL: "http://example.test", Err: refused},
		"read timed out":      &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded},
		"closed connection":   &net.OpError{Op: "read", Err: net.ErrClosed},
		"no such host":        &net.DNSError{Err: "no such host", Name: "example.test", IsNotFound: true},
		"JSON-RPC":            &jsonrpc.Error{Code: 4711, Message: "no way", Data: json.RawMessage(`{"n":12345678901234567890}`)},
	}
}

func TestAReplayedFailureAnswersAsTheOriginalDid(t *testing.T) {
	for name, original := range ordinaryErrors(t) {
		t.Run(name, func(t *testing.T) {
			replayOf(t, original).expectSameAs(t, original)
			wrapped := fmt.Errorf("step: %w", original)
			replayOf(t, wrapped).expectSameAs(t, wrapped)
			// An outer step may fail with the replayed failure of an inner one.
			replayOf(t, fmt.Errorf("step: %w", replayOf(t, original).err)).expectSameAs(t, wrapped)
		})
	}
}

func TestAFailureKeepsTextThatIsNotUTF8(t *testing.T) {
	original := errors.New("open caf\xe9.txt: denied")
	replayOf(t, original).expectSameAs(t, original)
}

func TestAURLErrorStillKnowsThatItTimedOut(t *testing.T) {
	for _, cause := range []error{context.DeadlineExceeded, &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}, errDeclined} {
		original := &url.Error{Op: "Get", URL: "http://example.test", Err: cause}
		r := replayOf(t, original)
		if got, ok := errors.AsType[*url.Error](r.err); !ok || got.Timeout() != original.Timeout() {
			t.Errorf("%v: errors.As gives %t, and Timeout is not %t", original, ok, original.Timeout())
		}
	}
}

func TestErrorsThatAreComparedDirectlyComeBackAsThemselves(t *testing.T) {
	for _, original := range []error{io.EOF, context.Canceled, context.DeadlineExceeded, fs.ErrNotExist} {
		if got := replayOf(t, original).err; got != original { //nolint:errorlint // that is the point
			t.Errorf("%v came back as a %T", original, got)
		}
	}
	// The SDK sends a protocol error only for this very type.
	if got := replayOf(t, &jsonrpc.Error{Code: 1, Message: "no"}).err; reflect.TypeOf(got) != reflect.TypeFor[*jsonrpc.Error]() {
		t.Errorf("a JSON-RPC error came back as a %T", got)
	}
}

func TestIsTellsApartValuesWithTheSameText(t *testing.T) {
	r := replayOf(t, fmt.Errorf("fetching: %w", statusError{500}))
	if is500, is404 := errors.Is(r.err, statusError{500}), errors.Is(r.err, statusError{404}); !is500 || is404 {
		t.Errorf("a status of 500 is 500: %t, and is 404: %t", is500, is404)
	}
}

func TestIsTakesATargetThatIsOnlyAPattern(t *testing.T) {
	defer func() {
		if p := recover(); p != nil {
			t.Errorf("errors.Is panicked: %v", p)
		}
	}()
	// The targets have no Err, so their Error methods cannot be called.
	r := replayOf(t, &codeError{7, errDeclined})
	if is7, is8 := errors.Is(r.err, &codeError{Code: 7}), errors.Is(r.err, &codeError{Code: 8}); !is7 || is8 {
		t.Errorf("code 7 is 7: %t, and is 8: %t", is7, is8)
	}
}

// An aliasError matches what it does not wrap.
type aliasError struct{}

func (aliasError) Error() string        { return "alias" }
func (aliasError) Is(target error) bool { return target == errDeclined || target == fs.ErrExist }
func (aliasError) As(target any) bool {
	status, ok := target.(*statusError)
	if ok {
		status.Code = 402
	}
	return ok
}

func TestMethodsThatCannotBeReplayedRaiseADoubt(t *testing.T) {
	if r := replayOf(t, aliasError{}); !errors.Is(r.err, fs.ErrExist) || errors.Is(r.err, io.EOF) || r.unsure {
		t.Errorf("the standard errors are not matched as they were, or raised a doubt: %+v", r)
	}
	if r := replayOf(t, aliasError{}); !errors.Is(r.err, errDeclined) && !r.unsure {
		t.Error("errors.Is changed its answer in silence")
	}
	if r := replayOf(t, aliasError{}); !errors.As(r.err, new(statusError)) && !r.unsure {
		t.Error("errors.As changed its answer in silence")
	}
	r := replayOf(t, fmt.Errorf("paying: %w", errDeclined))
	if observe(r.err); r.unsure {
		t.Error("a chain with no such methods raised a doubt")
	}
}

type privateError struct{ code int }

func (e *privateError) Error() string { return "private " + strconv.Itoa(e.code) }

type secretError struct {
	Token string `json:"-"`
}

func (*secretError) Error() string { return "refused" }

type nilSafeError struct{ Code int }

func (*nilSafeError) Error() string { return "nil" }

type node struct{ Next *node }

// The design allows two outcomes: the fields as they were, or the failure of the task.
func TestAsGivesTheSameFieldsOrSaysThatItCannot(t *testing.T) {
	loop := new(node)
	loop.Next = loop
	type hidden struct {
		Shown  int
		Hidden int `json:"-"`
	}
	for name, original := range map[string]error{
		"only unexported fields":      &privateError{3},
		"a field kept out of JSON":    &secretError{"hunter2"},
		"a nested field kept out":     holding(hidden{1, 2}),
		"a nil pointer":               (*nilSafeError)(nil),
		"a channel":                   holding(make(chan int)),
		"an infinity":                 holding(math.Inf(1)),
		"a complex number":            holding(1i),
		"a loop":                      holding(loop),
		"an interface with methods":   holding[net.Addr](&net.TCPAddr{Port: 1}),
		"a list of errors":            holding([]error{errDeclined}),
		"an opaque struct":            holding(strings.NewReader("x")),
		"a list of opaque structs":    holding([]privateError{{1}}),
		"an int in an any":            holding[any](404),
		"a struct in an any":          holding[any](statusError{404}),
		"an int in a map of any":      holding(map[string]any{"retry": 3}),
		"a string that is not UTF-8":  holding("caf\xe9"),
		"a string type, not in UTF-8": textError("caf\xe9"),
		"bytes":                       holding([]byte("\xff")),
	} {
		t.Run(name, func(t *testing.T) {
			r, target := replayOf(t, fmt.Errorf("step: %w", original)), reflect.New(reflect.TypeOf(original))
			switch found := errors.As(r.err, target.Interface()); {
			case found && !reflect.DeepEqual(target.Elem().Interface(), original):
				t.Errorf("got %#v, want %#v", target.Elem().Interface(), original)
			case found == (len(r.lost) > 0):
				t.Errorf("errors.As returned %t, and the types lost are %v", found, r.lost)
			}
		})
	}
}

// A retryableError embeds its cause, whose field is therefore unexported.
type retryableError struct {
	error
	After time.Duration
}

func TestAsNeverGivesAnErrorThatCannotBePrinted(t *testing.T) {
	r := replayOf(t, retryableError{errDeclined, time.Second})
	if got, ok := errors.AsType[retryableError](r.err); ok && fmt.Sprint(got) != "declined" || !ok && len(r.lost) == 0 {
		t.Errorf("errors.As returned %t with %v, and the types lost are %v", ok, got, r.lost)
	}
}

type httpError struct{ Code int }

func (httpError) Error() string     { return "http" }
func (e httpError) StatusCode() int { return e.Code }

func TestAsForAnInterface(t *testing.T) {
	var coded interface{ StatusCode() int }
	if r := replayOf(t, httpError{503}); errors.As(r.err, &coded) || len(r.lost) != 1 || !strings.Contains(r.lost[0], "httpError") {
		t.Errorf("a method that cannot be replayed is not reported: %+v", r)
	}
	if r := replayOf(t, errDeclined); errors.As(r.err, &coded) || len(r.lost) > 0 {
		t.Errorf("an error without the method is not a plain no: %+v", r)
	}
}

func TestAsForAnInterfaceWithAnUnexportedMethod(t *testing.T) {
	var marked interface{ permanent() }
	if r := replayOf(t, fmt.Errorf("paying: %w", errDeclined)); errors.As(r.err, &marked) || len(r.lost) > 0 {
		t.Errorf("errors of other packages cannot have the method, yet the types lost are %v", r.lost)
	}
}

func TestAFieldKeptOutOfJSONIsNotStored(t *testing.T) {
	if stored := record.EncodeFailure(&secretError{"hunter2"}, 1<<20); strings.Contains(string(stored), "hunter2") {
		t.Errorf("stored %s", stored)
	}
}

func TestATypeThatHasChangedSinceIsLost(t *testing.T) {
	stored := string(record.EncodeFailure(statusError{404}, 1<<20))
	for _, earlier := range []string{`"Status":404`, `"Code":"404"`} {
		r := replayStored(t, []byte(strings.Replace(stored, `"Code":404`, earlier, 1)))
		if errors.As(r.err, new(statusError)) || len(r.lost) != 1 {
			t.Errorf("with %s, the types lost are %v", earlier, r.lost)
		}
	}
}

func TestANilPointerWhoseMethodsPanic(t *testing.T) {
	r := replayOf(t, (*privateError)(nil))
	if found := errors.As(r.err, new(*privateError)); r.err.Error() != "<nil>" || !found && !r.unsure && len(r.lost) == 0 {
		t.Errorf("got %+v, and errors.As returned %t", r, found)
	}
}

// A countedError panics once it has been asked for its text too often, so that a test of
// runaway work ends.
type countedError struct {
	Err    error
	budget *int
}

func (e *countedError) Unwrap() error { return e.Err }
func (e *countedError) Error() string {
	if *e.budget--; *e.budget < 0 {
		panic("over budget")
	}
	return "counted"
}

func TestTheWorkOfStoringAChainIsBounded(t *testing.T) {
	budget := 0
	loop, long := &countedError{budget: &budget}, errDeclined
	loop.Err = loop
	for range 40 {
		long = &countedError{long, &budget}
	}
	for name, original := range map[string]error{"a loop": loop, "40 links": long} {
		budget = 3000
		if r := replayOf(t, original); budget < 0 || r.err.Error() != "counted" {
			t.Errorf("%s: Error was called %d times, and the text is %q", name, 3000-budget, r.err)
		}
	}
}

func TestAChainTooLongToKeepNeverSaysNoInSilence(t *testing.T) {
	for _, last := range []error{errDeclined, context.DeadlineExceeded} {
		r := replayOf(t, errors.Join(append(slices.Repeat([]error{errOther}, 200), last)...))
		if !errors.Is(r.err, last) && !r.unsure {
			t.Errorf("the last of 201 joined errors, %q, is not matched, and no doubt is raised", last)
		}
	}
}

func TestAFailurePastTheLimitIsCut(t *testing.T) {
	const limit = 4096
	for _, filler := range []string{"x", "é", "<"} {
		stored := record.EncodeFailure(fmt.Errorf("start %s %w %w", strings.Repeat(filler, 2*limit), errDeclined, io.EOF), limit)
		if len(stored) > limit {
			t.Errorf("%q: %d bytes are stored, over the limit of %d", filler, len(stored), limit)
		}
		r := replayStored(t, stored)
		if !strings.HasPrefix(r.err.Error(), "start "+filler) || !errors.Is(r.err, io.EOF) || !errors.Is(r.err, errDeclined) && !r.unsure {
			t.Errorf("%q: got %.40q, with a doubt: %t", filler, r.err, r.unsure)
		}
	}
}
