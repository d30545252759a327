package pgbus

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/signalbus/internal/subscriber"
)

// Channels and topics are parameters, so that pg_stat_statements sees two
// statements in all. A transaction that only notifies writes no WAL before its
// commit record, and Postgres commits such a one asynchronously.
const (
	notifyOne  = `SELECT pg_notify($1, $2)`
	notifyMany = `SELECT count(pg_notify(channel, topic))
		FROM unnest(string_to_array($1, ','), string_to_array($2, ',')) AS signal (channel, topic)`
)

var errClosed = errors.New("the bus is closed")

// A publisher sends notifications on one connection, which it opens on demand.
// More would not help: Postgres commits one notifying transaction at a time.
type publisher struct {
	config *pgconn.Config
	// replyTimeout is how long an open connection has to answer before it is replaced.
	replyTimeout time.Duration

	open     context.Context
	shutDown context.CancelFunc

	mu   chans.Mutex // held while conn is in use
	conn *pgconn.PgConn
}

func newPublisher(config *pgconn.Config, replyTimeout time.Duration) *publisher {
	p := &publisher{config: config, replyTimeout: replyTimeout}
	p.open, p.shutDown = context.WithCancel(context.Background())
	return p
}

func (p *publisher) notify(ctx context.Context, channels, payloads []string) error {
	if p.mu.Lock(ctx) != nil {
		return context.Cause(ctx)
	}
	defer p.mu.Unlock()
	// The connection may have died since its last use. Sending again is safe,
	// since a signal may be repeated.
	if p.conn != nil && p.attempt(ctx, p.replyTimeout, channels, payloads) == nil {
		return nil
	}
	err := p.attempt(ctx, max(p.replyTimeout, subscriber.MinDialTimeout), channels, payloads)
	if err != nil && p.open.Err() != nil {
		return errClosed
	}
	return err
}

// attempt sends once, and connects first if need be. If it fails it closes the connection.
func (p *publisher) attempt(ctx context.Context, timeout time.Duration, channels, payloads []string) (err error) {
	if err := errors.Join(p.open.Err(), ctx.Err()); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(p.open, cancel)()
	if p.conn == nil {
		if p.conn, err = pgconn.ConnectConfig(ctx, p.config); err != nil {
			return err
		}
	}
	statement := notifyMany
	if len(channels) == 1 {
		statement = notifyOne
	}
	params := [][]byte{[]byte(strings.Join(channels, ",")), []byte(strings.Join(payloads, ","))}
	if _, err = p.conn.ExecParams(ctx, statement, params, nil, nil, nil).Close(); err != nil {
		p.disconnect()
	}
	return err
}

func (p *publisher) disconnect() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = p.conn.Close(ctx)
	// After an error pgx closes in the background, and would wait on a dead peer.
	_ = p.conn.Conn().Close()
	p.conn = nil
}

func (p *publisher) close() {
	p.shutDown()
	p.mu.LockWithoutCancel()
	defer p.mu.Unlock()
	if p.conn != nil {
		p.disconnect()
	}
}
