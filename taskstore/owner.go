package taskstore

import (
	"fmt"
	"net/url"
	"strings"
)

// MaxUserID is the longest user ID, in bytes.
const MaxUserID = 512

const userPrefix = "user:"

// An Owner is whom a task belongs to. The zero Owner is nobody: it can neither
// create a task nor find one.
type Owner struct {
	// key is printable ASCII, so that it compares alike on every database.
	key string
}

// User returns the owner with the given ID, which may hold any bytes.
func User(id string) (Owner, error) {
	if id == "" || len(id) > MaxUserID {
		return Owner{}, fmt.Errorf("%w: a user ID must be 1 to %d bytes, not %d", ErrInvalid, MaxUserID, len(id))
	}
	return Owner{userPrefix + url.PathEscape(id)}, nil
}

// Anonymous returns the owner shared by all callers with no identity.
func Anonymous() Owner { return Owner{"anonymous"} }

// Local returns the owner for the one user of a stdio or in-memory connection.
func Local() Owner { return Owner{"local"} }

// ParseOwner is the inverse of [Owner.String].
func ParseOwner(s string) (Owner, error) {
	o := Owner{s}
	if o == Anonymous() || o == Local() {
		return o, nil
	}
	if id := o.UserID(); id != "" {
		return User(id)
	}
	return Owner{}, fmt.Errorf(`%w: owner %q is not "user:ID", "anonymous" or "local"`, ErrInvalid, s)
}

// String returns "anonymous", "local", or "user:" and the percent-encoded ID.
// It is what stores keep.
func (o Owner) String() string { return o.key }

// UserID returns the ID given to [User], or "" for any other owner.
func (o Owner) UserID() string {
	escaped, ok := strings.CutPrefix(o.key, userPrefix)
	if !ok {
		return ""
	}
	id, _ := url.PathUnescape(escaped)
	return id
}
