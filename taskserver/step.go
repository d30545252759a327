package taskserver

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/mcptasks/mcptasks/taskstore"
)

// TaskID returns the ID of the task whose handler or middleware has ctx, or "" if
// the call has none yet.
func TaskID(ctx context.Context) string {
	if c := callIn(ctx); c != nil {
		if t := c.run.Task(); t != nil {
			return t.ID
		}
	}
	return ""
}

// Step runs fn once per task. It stores fn's result as JSON, and when the handler
// runs again, after a crash or a parked question, returns that instead of calling fn.
//
// A step that is cut off midway, or before its result is stored, runs again. So
// fn is given a key that is the same each time, for the idempotency key of
// whatever it calls. An error is returned as it is, and not stored.
//
// name must be unique within the task. Outside a task, Step just calls fn, with a
// new key.
func Step[T any](ctx context.Context, name string, fn func(ctx context.Context, key string) (T, error)) (T, error) {
	c, _ := ctx.Value(handlerKey{}).(*call)
	if c == nil {
		return fn(ctx, rand.Text())
	}
	if c.live != nil && c.live.is(inline) && c.run.Task() == nil {
		c.run.SkipRecording()
		return fn(ctx, rand.Text())
	}

	var zero, result T
	if err := taskstore.ValidateNames(name); err != nil {
		return zero, fmt.Errorf("taskserver: step: %w", err)
	}
	// Two steps of one name could not tell their stored results apart.
	names := ctx.Value(stepNamesKey{}).(*sync.Map)
	if _, used := names.LoadOrStore(name, true); used {
		return zero, fmt.Errorf("step %q has already run in this call: give each step its own name", name)
	}
	var failure error // fn's own, or about its result
	stored, err := c.run.Step(ctx, name, func(ctx context.Context, key string) (encoded []byte, _ error) {
		if result, failure = fn(ctx, key); failure == nil {
			encoded, failure = encodeStep(name, result, c.rt.opts.MaxResultBytes)
		}
		return encoded, failure
	})
	if err != nil {
		names.Delete(name) // so that the handler may try it again
		if failure != nil {
			return result, failure
		}
		return zero, c.rt.forHandler(ctx, err)
	}
	// Decoded in the first run too, so that what JSON loses is missed at once and
	// not only after a crash.
	result = zero
	if err := json.Unmarshal(stored, &result); err != nil {
		return zero, fmt.Errorf("the stored result of step %q does not fit %T: %w", name, zero, err)
	}
	return result, nil
}

func encodeStep[T any](name string, result T, limit int) ([]byte, error) {
	encoded, err := json.Marshal(result)
	if err != nil {
		return nil, fmt.Errorf("the result of step %q cannot be stored: %w", name, err)
	}
	if len(encoded) > limit {
		return nil, tooLarge(fmt.Sprintf("result of step %q", name), limit)
	}
	return encoded, nil
}
