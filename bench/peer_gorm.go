package main

import (
	"bytes"
	"context"
	"database/sql"
	"math/rand/v2"
	"time"

	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/taskstore"
)

// A peerTask is the table that a team would write for itself. It has no quota,
// lease or expiry, and gets our time-ordered IDs.
type peerTask struct {
	ID        string `gorm:"primaryKey"`
	Owner     string `gorm:"index"`
	Tool      string
	Status    string
	Arguments []byte
	Result    []byte
	CreatedAt time.Time
	UpdatedAt time.Time
}

// A gormPeer is plain (Create; read and Save in a transaction; First) or tuned
// (prepared statements, no default transaction, one conditional update).
type gormPeer struct {
	db      *gorm.DB
	pool    *sql.DB
	dialect dialect
	tuned   bool
	rows    []peerTask
}

func (l *lab) newGORMPeer(d dialect, tuned bool) (*gormPeer, error) {
	database, err := l.newDatabase(d)
	if err != nil {
		return nil, err
	}
	p := &gormPeer{dialect: d, tuned: tuned, rows: make([]peerTask, *few)}
	if p.db, p.pool, err = database.forPeer().open(gorm.Config{PrepareStmt: tuned, SkipDefaultTransaction: tuned}); err != nil {
		return nil, err
	}
	l.later(func() { _ = p.pool.Close() })
	if err := p.db.AutoMigrate(&peerTask{}); err != nil {
		return nil, err
	}
	for i := range p.rows {
		p.rows[i] = peerTask{ID: taskstore.NewID(), Owner: userName(i % callers), Tool: "work", Status: "completed", Arguments: arguments, Result: result}
	}
	return p, p.db.CreateInBatches(p.rows, 500).Error
}

// rate gives the peer whichever pool size served it best in its warm-up round.
func (p *gormPeer) rate(name string, callers int, op operation) *contender {
	c := rate(name, callers, op)
	c.round = withBestPool(p.dialect, callers, c.round, func(size int) {
		p.pool.SetMaxOpenConns(size)
		p.pool.SetMaxIdleConns(size)
	})
	return c
}

func withBestPool(d dialect, callers int, round func() (float64, error), resize func(int)) func() (float64, error) {
	untried := map[dialect][]int{onSQLite: {1, 2, 8}, onPostgres: {8, 24, 64}}[d]
	if callers == 1 {
		untried = untried[:1]
	}
	var bestSize int
	var bestRate float64
	return func() (float64, error) {
		if len(untried) == 0 {
			resize(bestSize)
			return round()
		}
		for ; len(untried) > 0; untried = untried[1:] {
			resize(untried[0])
			rate, err := round()
			if err != nil {
				return 0, err
			}
			if rate >= bestRate {
				bestSize, bestRate = untried[0], rate
			}
		}
		return bestRate, nil
	}
}

func (p *gormPeer) lifecycle(ctx context.Context, caller int) error {
	t := peerTask{ID: taskstore.NewID(), Owner: userName(caller), Tool: "work", Status: "working", Arguments: arguments}
	db := p.db.WithContext(ctx)
	err := db.Create(&t).Error
	switch {
	case err != nil:
	case p.tuned:
		err = db.Model(&peerTask{}).Where("id = ? AND status = ?", t.ID, "working").
			Updates(map[string]any{"status": "completed", "result": result}).Error
	default:
		err = db.Transaction(func(tx *gorm.DB) error {
			var stored peerTask
			if err := tx.First(&stored, "id = ?", t.ID).Error; err != nil {
				return err
			}
			stored.Status, stored.Result = "completed", result
			return tx.Save(&stored).Error
		})
	}
	if err != nil {
		return err
	}
	return p.check(ctx, &t)
}

func (p *gormPeer) get(ctx context.Context, _ int) error {
	return p.check(ctx, &p.rows[rand.N(len(p.rows))])
}

func (p *gormPeer) check(ctx context.Context, t *peerTask) error {
	var stored peerTask
	err := p.db.WithContext(ctx).First(&stored, "id = ? AND owner = ?", t.ID, t.Owner).Error
	if err == nil && (stored.Status != "completed" || !bytes.Equal(stored.Result, result)) {
		return errWrongResult
	}
	return err
}
