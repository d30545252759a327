package agenttools

import (
	"context"
	"time"
)

// An account is what a collection holds for one user. Collection.mu guards it.
type account struct {
	user    string
	users   int // operations in progress
	idle    *time.Timer
	conn    *connection
	catalog *catalog
	changes int           // counts the times that catalog was dropped
	listing chan struct{} // a lock that a context can give up on
}

// enter returns the account for ctx, which is kept until leave.
func (c *Collection) enter(ctx context.Context) (*account, error) {
	user, err := c.user(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	if ended := c.ended(ctx); ended != nil {
		return nil, ended
	}
	if err != nil {
		return nil, err
	}
	a := c.accounts[user]
	if a == nil {
		a = &account{user: user, listing: make(chan struct{}, 1)}
		c.accounts[user] = a
	}
	a.users++
	return a, nil
}

func (c *Collection) leave(a *account) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch a.users--; {
	case a.users > 0 || c.opts.IdleTimeout <= 0 || c.open.Err() != nil:
	case a.idle == nil:
		a.idle = time.AfterFunc(c.opts.IdleTimeout, func() { c.evict(a) })
	default:
		a.idle.Reset(c.opts.IdleTimeout)
	}
}

func (c *Collection) evict(a *account) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if a.users == 0 && c.accounts[a.user] == a {
		delete(c.accounts, a.user)
		if a.conn != nil {
			a.conn.retire()
		}
	}
}

func (a *account) dropCatalog() {
	a.catalog = nil
	a.changes++
}
