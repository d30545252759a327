package agenttools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

// RegistryOptions configures a [Registry].
type RegistryOptions struct {
	// OnFailure, if set, is called with each server's failure, and the registry carries
	// on without it. Mistakes in options and clashes of names are still errors.
	OnFailure func(*ServerError)
	// RetryAfter is how long a failed server is then left out, so that it does
	// not hold up every model call. Default 30 seconds.
	RetryAfter time.Duration
}

// A Registry combines collections. It is safe for concurrent use.
type Registry struct {
	opts RegistryOptions

	mu          sync.Mutex
	collections []*Collection // by name
	skipUntil   map[serverUser]time.Time
	closed      bool
}

// A serverUser is the key under which a failure is remembered. It has the user in it since
// one user's bad token must not shut the others out.
type serverUser struct{ server, user string }

// NewRegistry returns an empty registry. opts may be nil.
func NewRegistry(opts *RegistryOptions) *Registry {
	r := &Registry{skipUntil: map[serverUser]time.Time{}}
	if opts != nil {
		r.opts = *opts
	}
	r.opts.RetryAfter = cmp.Or(r.opts.RetryAfter, 30*time.Second)
	return r
}

// Add is [New] for a collection that the registry includes, and closes. It
// panics if the name is taken.
func (r *Registry) Add(name string, server Server, opts *Options) *Collection {
	r.mu.Lock()
	defer r.mu.Unlock()
	i, taken := slices.BinarySearchFunc(r.collections, name, func(c *Collection, name string) int { return cmp.Compare(c.name, name) })
	if taken {
		panic(fmt.Sprintf("agenttools: the registry already has a server named %q", name))
	}
	c := New(name, server, opts)
	if r.closed {
		c.Close()
	}
	r.collections = slices.Insert(slices.Clone(r.collections), i, c)
	return c
}

// Connect is [Collection.Connect] for every collection at once. It also checks for clashes.
func (r *Registry) Connect(ctx context.Context) error {
	if _, err := gather(ctx, r, func(c *Collection, ctx context.Context) (struct{}, error) { return struct{}{}, c.Connect(ctx) }); err != nil {
		return err
	}
	_, err := r.Tools(ctx)
	return err
}

// Tools returns the tools of every collection, in the order of the collections'
// names. If two have one name, the error says which rename to write.
func (r *Registry) Tools(ctx context.Context) (Tools, error) {
	lists, err := gather(ctx, r, (*Collection).Tools)
	if err != nil {
		return nil, err
	}
	tools := slices.Concat(lists...)
	if err := checkClashes(tools); err != nil {
		return nil, err
	}
	return tools, nil
}

// Prompt joins the prompts of the collections.
func (r *Registry) Prompt(ctx context.Context) (string, error) {
	prompts, err := gather(ctx, r, (*Collection).Prompt)
	if err != nil {
		return "", err
	}
	return strings.Join(slices.DeleteFunc(prompts, blank), "\n\n"), nil
}

// Close closes every collection. The error is always nil.
func (r *Registry) Close() error {
	r.mu.Lock()
	r.closed = true
	collections := r.collections
	r.mu.Unlock()
	var closing sync.WaitGroup
	for _, c := range collections {
		closing.Go(func() { c.Close() })
	}
	closing.Wait()
	return nil
}

// gather asks every collection at once. One that is left out gives a zero T.
func gather[T any](ctx context.Context, r *Registry, ask func(*Collection, context.Context) (T, error)) ([]T, error) {
	r.mu.Lock()
	collections := r.collections
	maps.DeleteFunc(r.skipUntil, func(_ serverUser, until time.Time) bool { return time.Now().After(until) })
	r.mu.Unlock()

	answers, errs, keys := make([]T, len(collections)), make([]error, len(collections)), make([]serverUser, len(collections))
	var asking sync.WaitGroup
	for i, c := range collections {
		asking.Go(func() {
			user, _ := c.user(ctx) // ask reports the error
			keys[i] = serverUser{c.name, user}
			r.mu.Lock()
			_, skipped := r.skipUntil[keys[i]]
			r.mu.Unlock()
			if errs[i] = c.ended(ctx); errs[i] == nil && !skipped {
				answers[i], errs[i] = ask(c, ctx)
			}
		})
	}
	asking.Wait()
	for i, err := range errs {
		if failure, ok := errors.AsType[*ServerError](err); ok && r.opts.OnFailure != nil {
			r.mu.Lock()
			r.skipUntil[keys[i]] = time.Now().Add(r.opts.RetryAfter)
			r.mu.Unlock()
			r.opts.OnFailure(failure)
			errs[i] = nil
		}
	}
	return answers, errors.Join(errs...)
}
