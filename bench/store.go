package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/internal/dburl"
	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

const (
	service = "bench"
	callers = 64 // each its own user
)

var (
	argumentText, resultText = strings.Repeat("a", 256), strings.Repeat("r", 1024)
	arguments, result        = []byte(argumentText), []byte(resultText)

	errWrongResult = errors.New("a result came back wrong")
)

func userName(caller int) string { return fmt.Sprint("user", caller) }

func (d database) openStore(opts *gormstore.Options) (_ *gormstore.Store, closeStore func(), _ error) {
	db, pool, err := d.open(gorm.Config{})
	if err != nil {
		return nil, nil, err
	}
	if err := migrations.Up(context.Background(), db, nil); err != nil {
		return nil, nil, err
	}
	store, err := gormstore.New(db, opts)
	return store, func() { _ = pool.Close() }, err
}

// openStore opens the store of spec, with its bus and keys.
func (spec childSpec) openStore() (_ *gormstore.Store, closeStore func(), _ error) {
	bus, err := dburl.OpenBus(spec.Bus, "", spec.Database.DSN, nil)
	if err != nil {
		return nil, nil, err
	}
	opts := &gormstore.Options{Bus: bus}
	if spec.Encrypts {
		opts.Keys = [][]byte{bytes.Repeat([]byte{1}, taskstore.KeySize)}
	}
	return spec.Database.openStore(opts)
}

// ourStore drives a store as the runtime does, with its default limits.
type ourStore struct {
	taskstore.TaskStore
	database
	retention time.Duration
	copies    int // that fillLarge has made
}

func (l *lab) newStore(d dialect) (*ourStore, error) {
	db, err := l.newDatabase(d)
	if err != nil {
		return nil, err
	}
	store, closeStore, err := db.openStore(nil)
	if err != nil {
		return nil, err
	}
	l.later(closeStore)
	return &ourStore{TaskStore: store, database: db, retention: 24 * time.Hour}, nil
}

func (s *ourStore) create(ctx context.Context, user int) (*taskstore.Task, error) {
	owner, err := taskstore.User(userName(user))
	if err != nil {
		return nil, err
	}
	return s.Create(ctx, taskstore.NewTask{
		ID: taskstore.NewID(), Service: service, Owner: owner, Tool: "work", Call: arguments, Node: "benchnode",
		Retention: s.retention, MaxAge: 7 * 24 * time.Hour, MaxUnfinished: 1000,
	})
}

func (s *ourStore) finished(ctx context.Context, user int) (*taskstore.Task, error) {
	t, err := s.create(ctx, user)
	if err != nil {
		return nil, err
	}
	return s.Update(ctx, taskstore.AnyOwner(service), t.ID, taskstore.Complete{By: t.Holder(), Result: result})
}

func (s *ourStore) check(ctx context.Context, owner taskstore.Owner, id string) error {
	t, err := s.Get(ctx, taskstore.OwnedBy(service, owner), id)
	if err == nil && (t.Status != taskstore.Completed || !bytes.Equal(t.Outcome, result)) {
		return errWrongResult
	}
	return err
}

func (s *ourStore) lifecycle(ctx context.Context, caller int) error {
	t, err := s.finished(ctx, caller)
	if err != nil {
		return err
	}
	return s.check(ctx, t.Owner, t.ID)
}

// fillers is how many write at once when a table is being filled.
const fillers = 1024

// fill adds finished tasks, and returns an operation that gets one of them.
func (s *ourStore) fill(n int) (get operation, _ error) {
	tasks := make([]*taskstore.Task, n)
	err := repeat(n, fillers, func(ctx context.Context, i int) (err error) {
		tasks[i], err = s.finished(ctx, i%callers)
		return err
	})
	return func(ctx context.Context, _ int) error {
		t := tasks[rand.N(len(tasks))]
		return s.check(ctx, t.Owner, t.ID)
	}, err
}

func storeSuite(l *lab) ([]row, error) { return l.onEachDialect(compareStores) }

func compareStores(l *lab, d dialect) ([]row, error) {
	store, err := l.newStore(d)
	if err != nil {
		return nil, err
	}
	get, err := store.fill(*few)
	if err != nil {
		return nil, err
	}
	plainPeer, err := l.newGORMPeer(d, false)
	if err != nil {
		return nil, err
	}
	untouchedPeer, err := l.newGORMPeer(d, false)
	if err != nil {
		return nil, err
	}
	tunedPeer, err := l.newGORMPeer(d, true)
	if err != nil {
		return nil, err
	}
	riverPeer, err := l.newRiverPeer(d)
	if err != nil {
		return nil, err
	}

	gets, plainGets := rate("ours", callers, get), plainPeer.rate("plain GORM", callers, plainPeer.get)
	alone, plainAlone := rate("ours", 1, store.lifecycle), plainPeer.rate("plain GORM", 1, plainPeer.lifecycle)
	ours, river := rate("ours", callers, store.lifecycle), contend("River", "/s", riverPeer)
	plain, tuned := plainPeer.rate("plain GORM", callers, plainPeer.lifecycle), tunedPeer.rate("tuned GORM", callers, tunedPeer.lifecycle)
	untouched := rate("plain GORM on the default pool, as ours is", callers, untouchedPeer.lifecycle)
	if err := errors.Join(interleave(gets, plainGets), interleave(alone, plainAlone), interleave(ours, river, plain, tuned, untouched)); err != nil {
		return nil, err
	}
	lifecycles := fmt.Sprintf("Store lifecycles, %d callers, %s", callers, d)
	// Against River, plain GORM and tuned GORM.
	must, goal := [3]float64{10, 6, 3}, [3]float64{20, 10, 5}
	if d == onSQLite {
		must, goal = [3]float64{20, 7, 5}, [3]float64{50, 15, 10}
	}
	return []row{
		{work: lifecycles, ours: &ours.series, theirs: &river.series, must: must[0], goal: goal[0], peer: true},
		{work: lifecycles, ours: &ours.series, theirs: &plain.series, must: must[1], goal: goal[1], peer: true},
		{work: lifecycles, ours: &ours.series, theirs: &untouched.series},
		{work: lifecycles, ours: &ours.series, theirs: &tuned.series, must: must[2], goal: goal[2], peer: true},
		{work: fmt.Sprintf("Store lifecycles, 1 caller, %s", d), ours: &alone.series, theirs: &plainAlone.series, must: 1, goal: 1.5, peer: true},
		{work: fmt.Sprintf("Store gets, %d callers, %s", callers, d), ours: &gets.series, theirs: &plainGets.series, must: 2.5, goal: 5, peer: true},
	}, nil
}
