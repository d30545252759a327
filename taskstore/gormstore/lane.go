package gormstore

import (
	"context"
	"database/sql"
	"time"
)

// A lane is the connection of one batcher's goroutine.
//
// A pool keeps only two idle connections unless its host says otherwise. A busy
// store uses more, so giving each back between batches would have the pool close it
// and dial again, many times a second.
type lane struct {
	conn  *sql.Conn
	taken time.Time
}

// maxLaneHold lets the pool's limits on a connection's lifetime apply.
const maxLaneHold = 10 * time.Second

type laneKey struct{}

// onConnection runs do on the lane that ctx has, or on a borrowed connection.
func onConnection(ctx context.Context, pool *sql.DB, do func(*sql.Conn) error) (err error) {
	l, kept := ctx.Value(laneKey{}).(*lane)
	if !kept {
		l = new(lane)
	}
	if l.conn == nil {
		if l.conn, err = pool.Conn(ctx); err != nil {
			return err
		}
		l.taken = time.Now()
	}
	if err = do(l.conn); err != nil || !kept || time.Since(l.taken) > maxLaneHold || nearlySpent(pool) {
		l.release()
	}
	return err
}

// nearlySpent reports that keeping a connection could make someone else wait.
func nearlySpent(pool *sql.DB) bool {
	stats := pool.Stats()
	return stats.MaxOpenConnections > 0 && stats.InUse > stats.MaxOpenConnections/2
}

func (l *lane) release() {
	if l.conn != nil {
		_ = l.conn.Close() // it fails only if the connection is gone already
		l.conn = nil
	}
}
