// Package pgbus is a [signalbus.Bus] on PostgreSQL's LISTEN and NOTIFY, for
// hosts with no Redis.
//
// The bus opens its own connections and takes none from the host's pool: one to
// publish, and one for each subscription. They must reach the primary, directly
// or through a pooler in session mode. A pooler in transaction mode, such as
// PgBouncer with pool_mode = transaction, cannot carry LISTEN: a subscription
// finds that out when it connects, and logs it. The host's own pool may still
// go through such a pooler.
//
// Topics share 256 channels, because Postgres searches a connection's channels
// one by one for each notification. A process that waits for n topics therefore
// receives, and discards, up to n/256 of everybody else's signals. Package
// redisbus has no such limit.
//
// Publishing needs no privileges, and waits for neither the disk nor a standby.
package pgbus

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/mcptasks/mcptasks/signalbus"
	"github.com/mcptasks/mcptasks/signalbus/internal/subscriber"
	"github.com/mcptasks/mcptasks/signalbus/internal/topic"
)

// channelCount cannot change: nodes of different releases must agree on it.
const channelCount = 256

// Options configure a [Bus].
type Options struct {
	// Prefix starts every channel's name, and keeps apart deployments that
	// share a database. It is up to 48 lower-case letters, digits and
	// underscores. The default is "mcptasks".
	Prefix string

	// Heartbeat is how often a subscription checks its connection, and how long
	// it waits for Postgres before it reconnects. A silently dead connection is
	// thus replaced within twice this time. The default is 5 seconds.
	Heartbeat time.Duration

	// Logger gets one line when a subscription loses Postgres and one when it
	// recovers. The default is [slog.Default].
	Logger *slog.Logger
}

// A Bus is a [signalbus.Bus] on PostgreSQL.
type Bus struct {
	config    *pgconn.Config
	options   Options
	publisher *publisher
}

var _ signalbus.Bus = (*Bus)(nil)

// New returns a bus on the database at url, which is a postgres:// URL or a
// string of key=value settings, and must not name a pooler in transaction mode.
// New does not use the network. opts may be nil.
func New(url string, opts *Options) (*Bus, error) {
	options := *cmp.Or(opts, &Options{})
	options.Prefix = cmp.Or(options.Prefix, "mcptasks")
	options.Heartbeat = subscriber.Heartbeat(options.Heartbeat)
	if topic.Check([]string{options.Prefix}) != nil {
		return nil, fmt.Errorf("pgbus: Options.Prefix %.60q is not up to 48 lower-case letters, digits and underscores", options.Prefix)
	}
	config, err := parseURL(url)
	if err != nil {
		return nil, fmt.Errorf("pgbus: %w", err)
	}
	return &Bus{config, options, newPublisher(config, options.Heartbeat)}, nil
}

func parseURL(url string) (*pgconn.Config, error) {
	url = strings.TrimSpace(url)
	if url == "" {
		return nil, errors.New("the database URL is empty")
	}
	// pgxpool's parser takes out the settings that are meant for pgx or a pool,
	// which Postgres would refuse, so the host can pass the URL it already has.
	parsed, err := pgxpool.ParseConfig(url)
	if err != nil {
		// pgx's message quotes the URL, and cannot always find a password in it.
		if cause, ok := errors.AsType[*fs.PathError](err); ok {
			return nil, fmt.Errorf("the database URL names a file that cannot be read: %w", cause)
		}
		return nil, errors.New("the database URL is not valid: want postgres://user:password@host:port/database?setting=value, with special characters percent-encoded, or key=value settings")
	}
	config := &parsed.ConnConfig.Config
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "mcptasks pgbus")
	return config, nil
}

// Publish signals the topics in one round trip.
func (b *Bus) Publish(ctx context.Context, topics ...string) error {
	if err := topic.Check(topics); err != nil {
		return fmt.Errorf("pgbus: %w", err)
	}
	if len(topics) == 0 {
		return nil
	}
	channels := make([]string, len(topics))
	for i, name := range topics {
		channels[i] = b.channel(name)
	}
	if err := b.publisher.notify(ctx, channels, topics); err != nil {
		return fmt.Errorf("pgbus: publishing: %w", err)
	}
	return nil
}

// Subscribe implements [signalbus.Bus].
func (b *Bus) Subscribe(wake func(topic string)) signalbus.Subscription {
	return subscriber.New(subscriber.Backend{
		Name:      "pgbus",
		Shards:    1,
		Dial:      b.dial,
		Channel:   b.channel,
		Heartbeat: b.options.Heartbeat,
		Logger:    b.options.Logger,
	}, wake)
}

// Close closes the connection that publishes, after which Publish fails. Close
// the subscriptions, or the store that holds them, first.
func (b *Bus) Close() { b.publisher.close() }

func (b *Bus) channel(name string) string {
	return b.options.Prefix + "_" + strconv.Itoa(topic.Bucket(name, channelCount))
}
