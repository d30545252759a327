package pgbus

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/signalbus/internal/subscriber"
)

// A listener is a subscriber.Conn on one Postgres connection. It speaks the
// protocol itself, because a pgconn.PgConn cannot send while it waits for a
// notification.
type listener struct {
	bus  *Bus
	conn net.Conn
	// probe is the payload of a notification that Check sends, to prove that the
	// connection receives them. probeChannel carries it, and no topics.
	probe, probeChannel string
	proven              bool

	ready  chan struct{} // Postgres has finished a query
	echoed chan struct{} // the probe has arrived
}

func (b *Bus) dial(ctx context.Context, _ int) (subscriber.Conn, error) {
	pg, err := pgconn.ConnectConfig(ctx, b.config)
	if err != nil {
		return nil, err
	}
	var hijacked *pgconn.HijackedConn
	if err = pg.SyncConn(ctx); err == nil {
		hijacked, err = pg.Hijack()
	}
	if err != nil {
		_ = pg.Close(ctx)
		return nil, err
	}
	return &listener{
		bus:          b,
		conn:         hijacked.Conn,
		probe:        "probe:" + rand.Text(),
		probeChannel: b.options.Prefix + "_probe",
		ready:        make(chan struct{}, 1),
		echoed:       make(chan struct{}, 1),
	}, nil
}

func (l *listener) Receive(signal func(topic string)) error {
	frontend := pgproto3.NewFrontend(l.conn, nil)
	for {
		message, err := frontend.Receive()
		if err != nil {
			return err
		}
		switch message := message.(type) {
		case *pgproto3.NotificationResponse:
			if message.Payload == l.probe {
				chans.Nudge(l.echoed)
			} else {
				signal(message.Payload)
			}
		case *pgproto3.ReadyForQuery:
			chans.Nudge(l.ready)
		case *pgproto3.ErrorResponse:
			return pgconn.ErrorResponseToPgError(message)
		}
	}
}

func (l *listener) Change(ctx context.Context, start, stop []string) error {
	// New has checked the prefix, so a channel's name holds no quote.
	var query strings.Builder
	for _, channel := range start {
		query.WriteString(`LISTEN "` + channel + `";`)
	}
	for _, channel := range stop {
		query.WriteString(`UNLISTEN "` + channel + `";`)
	}
	deadline, _ := ctx.Deadline()
	if err := l.send(&pgproto3.Query{String: query.String()}, deadline); err != nil {
		return err
	}
	return subscriber.Await(ctx, l.ready)
}

// Check proves a new connection with a notification from another one, since a
// pooler in transaction mode accepts LISTEN and then delivers nothing. After
// that an empty query will do, which leaves an idle database idle.
func (l *listener) Check(ctx context.Context) error {
	if l.proven {
		return l.Change(ctx, nil, nil)
	}
	probe := []string{l.probeChannel}
	if err := l.Change(ctx, probe, nil); err != nil {
		return err
	}
	if err := l.bus.publisher.notify(ctx, probe, []string{l.probe}); err != nil {
		return err
	}
	if err := subscriber.Await(ctx, l.echoed); err != nil {
		return fmt.Errorf("LISTEN was accepted but a notification did not arrive (%w): if the URL names a pooler in transaction mode, such as PgBouncer, give pgbus the database's own address", err)
	}
	l.proven = true
	return l.Change(ctx, nil, probe)
}

func (l *listener) send(message pgproto3.FrontendMessage, deadline time.Time) error {
	encoded, err := message.Encode(nil)
	if err != nil {
		return err
	}
	if err := l.conn.SetWriteDeadline(deadline); err != nil {
		return err
	}
	_, err = l.conn.Write(encoded)
	return err
}

func (l *listener) Close() {
	// Terminate keeps an error out of the server's log.
	_ = l.send(&pgproto3.Terminate{}, time.Now().Add(time.Second))
	l.conn.Close()
}
