package main

import (
	"context"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/mcptasks/mcptasks/internal/faultrun/fleet"
	"github.com/mcptasks/mcptasks/internal/redislog"
	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
)

type busKind string

const (
	byRedis    busKind = "redis"
	byPostgres busKind = "postgres"
	noBus      busKind = "none"
)

// go-redis would print every failed dial to a server that was stopped on purpose.
var quietRedis = sync.OnceFunc(redislog.Disable)

// A cluster is everything that a run starts.
type cluster struct {
	config
	db     *database
	redis  *localserver.Server // nil with another bus
	nodes  *supervisor
	front  *lossyHandler
	worker *worker
	load   *load

	settings nodeSettings
	log      *os.File
	cleanups []func()
}

// start must be followed by stop, whether or not it fails.
func (c *cluster) start(ctx context.Context) (err error) {
	if c.log, err = os.OpenFile(filepath.Join(c.dir, "nodes.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600); err != nil {
		return err
	}
	c.atStop(func() { c.log.Close() })
	if err := c.startDatabase(ctx); err != nil {
		return err
	}
	c.settings = nodeSettings{DatabaseKind: c.databaseKind, Database: c.db.addressBy(c.db.storeLink), Dir: c.dir, Lease: c.lease}
	if c.encrypt {
		c.settings.Keys = newKeyPair()
	}
	if err := c.startBus(ctx); err != nil {
		return err
	}
	if err := c.startWorker(ctx); err != nil {
		return err
	}

	c.nodes = &supervisor{config: c.config, fleet: fleet.New(places), settings: c.settings, log: c.log}
	c.front = &lossyHandler{next: c.nodes.fleet}
	front := httptest.NewServer(c.front)
	c.load = &load{config: c.config, url: front.URL, records: map[int]*record{}}
	c.atStop(front.Close)
	c.atStop(c.nodes.stop)
	return c.nodes.start(ctx)
}

func (c *cluster) startBus(ctx context.Context) (err error) {
	switch c.bus {
	case byRedis:
		quietRedis()
		if c.redis, err = localserver.Redis(ctx); err != nil {
			return err
		}
		c.atStop(c.redis.Stop)
		c.settings.Bus = c.redis.URL
	case byPostgres:
		c.settings.Bus, c.settings.BusDatabase = string(byPostgres), c.db.addressBy(c.db.busLink)
	}
	return nil
}

func (c *cluster) startWorker(ctx context.Context) error {
	store, db, err := c.settings.openStore("worker", slog.New(slog.NewTextHandler(c.log, nil)).With("process", "worker"))
	if err != nil {
		return err
	}
	pool, err := db.DB()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	c.worker = &worker{ctx: ctx, store: store}
	webhook := httptest.NewServer(c.worker)
	c.settings.Worker = webhook.URL
	c.atStop(func() {
		webhook.Close()
		cancel()
		c.worker.busy.Wait()
		_ = pool.Close()
	})
	return nil
}

func (c *cluster) atStop(cleanup func()) { c.cleanups = append(c.cleanups, cleanup) }

func (c *cluster) stop() {
	for _, cleanup := range slices.Backward(c.cleanups) {
		cleanup()
	}
}
