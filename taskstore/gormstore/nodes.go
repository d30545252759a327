package gormstore

import (
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"math"
	"time"

	"github.com/mcptasks/mcptasks/taskstore"
)

// Renew implements [taskstore.TaskStore].
func (s *Store) Renew(ctx context.Context, n taskstore.Node, lease time.Duration) error {
	if err := taskstore.ValidateNames(n.ID, n.Service); err != nil {
		return err
	}
	tools, err := json.Marshal(n.Tools)
	if err != nil {
		return wrap(err)
	}
	now := s.engine.now()
	err = s.exec(ctx, `INSERT INTO `+s.db.Nodes()+` (id, service, tools, renewed_at, expires_at) VALUES (?, ?, ?, `+now+`, `+now+` + ?)`+
		s.engine.orUpdate("id", "service", "tools", "renewed_at", "expires_at"),
		n.ID, n.Service, string(tools), lease.Milliseconds())
	if err != nil {
		return err
	}
	// The upper bound is for a damaged row. To SQLite, text is later than any time.
	return s.exec(ctx, `DELETE FROM `+s.db.Nodes()+` WHERE expires_at NOT BETWEEN `+now+` - ? AND ?`, taskstore.NodeRetention.Milliseconds(), int64(math.MaxInt64))
}

func (s *Store) exec(ctx context.Context, statement string, args ...any) error {
	return wrap(s.engine.exec(ctx, statement, args))
}

// Nodes implements [taskstore.TaskStore].
func (s *Store) Nodes(ctx context.Context, scope taskstore.Scope) ([]taskstore.Node, error) {
	return s.nodes(ctx, scope, `expires_at > `+s.engine.now())
}

// EndedNodes implements [taskstore.NodeHistorian].
func (s *Store) EndedNodes(ctx context.Context, scope taskstore.Scope) ([]taskstore.Node, error) {
	return s.nodes(ctx, scope, `expires_at <= `+s.engine.now())
}

func (s *Store) nodes(ctx context.Context, scope taskstore.Scope, condition string) ([]taskstore.Node, error) {
	service, confined := scope.Service()
	var nodes []taskstore.Node
	query := `SELECT id, service, tools, renewed_at, expires_at FROM ` + s.db.Nodes() + ` WHERE ` + condition
	err := s.engine.query(ctx, query, nil, func(rows *sql.Rows) error {
		var n taskstore.Node
		var tools []byte
		var renewedAt, expiresAt int64
		if rows.Scan(&n.ID, &n.Service, &tools, &renewedAt, &expiresAt) != nil || json.Unmarshal(tools, &n.Tools) != nil {
			if rows.Err() == nil {
				s.skips.report(ctx, "damaged_node", fmt.Errorf("the row of node %.40s is damaged", n.ID))
			}
		} else if !confined || n.Service == service {
			n.RenewedAt, n.ExpiresAt = time.UnixMilli(renewedAt), time.UnixMilli(expiresAt)
			nodes = append(nodes, n)
		}
		return nil
	})
	if err != nil {
		return nil, wrap(err)
	}
	return nodes, nil
}
