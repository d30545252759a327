package gormstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"sync"
	"time"
)

// A primary lends those of a pool's connections that lead to a server which takes writes.
//
// After a failover a pool may keep connections to the demoted server. Writes on them fail,
// but reads succeed and are stale, so each connection is asked from time to time.
type primary struct {
	pool       *sql.DB
	isReadOnly func(context.Context, *sql.Conn) (bool, error)

	mu      sync.Mutex
	checked map[any]time.Time // by the driver's connection
	// found says that a server which takes writes has been seen. Until then any server will do,
	// since an operator may be reading a replica.
	found bool
}

func newPrimary(pool *sql.DB, isReadOnly func(context.Context, *sql.Conn) (bool, error)) *primary {
	return &primary{pool: pool, isReadOnly: isReadOnly, checked: map[any]time.Time{}}
}

// recheckAfter is how long a connection's answer is relied on.
const recheckAfter = 2 * time.Second

var errReadOnly = errors.New("the database is read-only")

// The server's read_only option, a read-only transaction, and read-only mode. By text,
// since the driver's error type cannot be imported here.
var mysqlReadOnly = regexp.MustCompile(`^Error (1290|1792|1836)\b`)

// borrow runs do on a connection, and gives that back.
func (p *primary) borrow(ctx context.Context, do func(*sql.Conn) error) error {
	held := new(heldConn)
	defer held.release()
	return p.use(ctx, held, do)
}

// keep is borrow, unless ctx has a heldConn to use and to keep the connection in.
func (p *primary) keep(ctx context.Context, do func(*sql.Conn) error) error {
	held, ok := ctx.Value(heldConnKey{}).(*heldConn)
	if !ok {
		return p.borrow(ctx, do)
	}
	err := p.use(ctx, held, do)
	if err != nil || time.Since(held.taken) > maxConnHold || poolIsBusy(p.pool) {
		held.release()
	}
	return err
}

func (p *primary) use(ctx context.Context, held *heldConn, do func(*sql.Conn) error) error {
	if err := p.connect(ctx, held); err != nil {
		return err
	}
	err := do(held.conn)
	if err == nil || sqlState(err) != readOnlyTransaction && !mysqlReadOnly.MatchString(err.Error()) {
		return err
	}
	held.discard()
	p.mu.Lock()
	defer p.mu.Unlock()
	clear(p.checked) // the others are likely to lead to the same server
	return fmt.Errorf("%w: %w", errReadOnly, err)
}

// connect drops connections that are dead or read-only, until the pool has dialled anew.
func (p *primary) connect(ctx context.Context, held *heldConn) (err error) {
	for dropped, pooled := 0, 0; dropped <= pooled; dropped++ {
		if held.conn == nil {
			if held.conn, err = p.pool.Conn(ctx); err != nil {
				return err
			}
			held.taken = time.Now()
		}
		if err = p.check(ctx, held.conn); err == nil || ctx.Err() != nil {
			return err
		}
		if held.discard(); dropped == 0 {
			pooled = p.pool.Stats().Idle + 1
		}
	}
	return err
}

func (p *primary) check(ctx context.Context, conn *sql.Conn) error {
	var key any
	if err := conn.Raw(func(driverConn any) error { key = driverConn; return nil }); err != nil {
		return err
	}
	// A driver that wraps another may have connections that cannot be map keys. Those are
	// checked on every use.
	remembered := reflect.TypeOf(key).Kind() == reflect.Pointer || reflect.ValueOf(key).Comparable()
	if remembered && p.checkedLately(key) {
		return nil
	}
	asked := time.Now()
	readOnly, err := p.isReadOnly(ctx, conn)
	if err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.checked, func(_ any, at time.Time) bool { return time.Since(at) > recheckAfter })
	switch {
	case readOnly && p.found:
		clear(p.checked)
		return errReadOnly
	case !readOnly && !p.found:
		clear(p.checked) // those passed though they were read-only
		p.found = true
	}
	if remembered {
		p.checked[key] = asked
	}
	return nil
}

func (p *primary) checkedLately(key any) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return time.Since(p.checked[key]) < recheckAfter
}
