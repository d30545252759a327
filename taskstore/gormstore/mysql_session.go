package gormstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"

	"github.com/mcptasks/mcptasks/internal/sqldb"
)

// minPacket is MariaDB's default max_allowed_packet, and a task's largest result.
const minPacket = 16 << 20

// newMySQL refuses a server on which the store could not keep its contract.
func newMySQL(ctx context.Context, db *sqldb.DB, logger *slog.Logger) (*mysql, error) {
	m := &mysql{db: db}
	settings := map[string]string{}
	rows, err := db.Pool.QueryContext(ctx, `SHOW VARIABLES WHERE Variable_name IN ('autocommit', 'transaction_isolation', 'tx_isolation',
		'max_allowed_packet', 'innodb_flush_log_at_trx_commit', 'log_bin', 'sync_binlog')`)
	err = sqldb.EachRow(rows, err, func(rows *sql.Rows) error {
		var name, value string
		err := rows.Scan(&name, &value)
		settings[name] = value
		return err
	})
	if err != nil {
		return nil, err
	}
	isolation, readOnly := "transaction_isolation", "transaction_read_only"
	if settings[isolation] == "" {
		isolation, readOnly = "tx_isolation", "tx_read_only" // their names before MariaDB 11.1
	}
	m.primary = newPrimary(db.Pool, func(ctx context.Context, conn *sql.Conn) (bool, error) {
		var values [3]string
		err := conn.QueryRowContext(ctx, `SELECT @@read_only, @@innodb_read_only, @@`+readOnly).Scan(&values[0], &values[1], &values[2])
		return slices.ContainsFunc(values[:], func(v string) bool { return v != "0" && v != "OFF" }), err
	})
	m.begin, m.restore = sessionSettings(isolation)
	m.maxValue, _ = strconv.Atoi(settings["max_allowed_packet"])
	switch {
	case settings["autocommit"] != "ON":
		return nil, errors.New("autocommit is off, so reads would be stale: add autocommit=1 to the DSN")
	case settings[isolation] == "READ-UNCOMMITTED":
		return nil, fmt.Errorf("%s is READ-UNCOMMITTED, so reads would show writes that may be undone: choose any other level", isolation)
	case m.maxValue < minPacket:
		return nil, fmt.Errorf("max_allowed_packet is %d, too small for a large result: set it to 16M or more on the server", m.maxValue)
	}
	// These are the whole server's, so a session cannot raise them.
	flush := settings["innodb_flush_log_at_trx_commit"]
	if flush == "0" || flush == "2" || settings["log_bin"] == "ON" && settings["sync_binlog"] != "1" {
		logger.Warn("gormstore: a crash of the database can lose acknowledged tasks: set innodb_flush_log_at_trx_commit and sync_binlog to 1")
	}
	return m, m.checkLocking(ctx)
}

func (m *mysql) checkLocking(ctx context.Context) error {
	if _, err := m.db.Pool.ExecContext(ctx, `SELECT 1 FROM DUAL FOR UPDATE SKIP LOCKED`); err != nil {
		return fmt.Errorf("checking for SKIP LOCKED, which needs MySQL 8 or MariaDB 10.6: %w", err)
	}
	return m.query(ctx, `SELECT table_name FROM information_schema.tables
		WHERE table_schema = DATABASE() AND table_name IN (?) AND engine <> 'InnoDB'`,
		[]any{[]string{m.db.Table, m.db.Table + sqldb.PartsSuffix}}, func(rows *sql.Rows) error {
			var table string
			if err := rows.Scan(&table); err != nil {
				return err
			}
			return fmt.Errorf("table %[1]s needs transactions: run ALTER TABLE %[1]s ENGINE = InnoDB", m.db.Quote(table))
		})
}

// sessionSettings returns a statement that begins a transaction with our settings,
// and one that gives the connection the host's again.
func sessionSettings(isolation string) (begin, restore string) {
	// After so many seconds of silence the server ends the connection, and so frees
	// the locks of a node that is frozen or cut off.
	const timeoutSeconds = "5"
	begin, restore = `SET SESSION autocommit = 0`, `SET SESSION autocommit = 1`
	for _, setting := range [][2]string{
		{isolation, `'READ-COMMITTED'`}, // takes no gap locks
		{"wait_timeout", timeoutSeconds}, {"net_read_timeout", timeoutSeconds},
		{"innodb_lock_wait_timeout", "1"}, // the least that MySQL allows
	} {
		begin += fmt.Sprintf(`, @mcptasks_%[1]s = @@SESSION.%[1]s, SESSION %[1]s = %[2]s`, setting[0], setting[1])
		restore += fmt.Sprintf(`, SESSION %[1]s = @mcptasks_%[1]s`, setting[0])
	}
	return begin, restore
}

// A mysqlTx is a transaction that sends nothing more after its first error.
type mysqlTx struct {
	ctx      context.Context
	conn     *sql.Conn
	maxValue int
	staged   []variable
	err      error
}

func (tx *mysqlTx) exec(statement string) {
	if tx.err == nil {
		_, tx.err = tx.conn.ExecContext(tx.ctx, statement)
	}
}

// transact commits what do writes. The connection goes back to the pool as it
// came, or not at all.
func (m *mysql) transact(ctx context.Context, do func(*mysqlTx) error) error {
	return m.primary.borrow(ctx, func(conn *sql.Conn) error { return m.transactOn(ctx, conn, do) })
}

func (m *mysql) transactOn(ctx context.Context, conn *sql.Conn, do func(*mysqlTx) error) (err error) {
	tx := &mysqlTx{ctx: ctx, conn: conn, maxValue: m.maxValue}
	if tx.exec(m.begin); tx.err == nil {
		tx.err = do(tx)
	}
	const noChain = ` AND NO CHAIN NO RELEASE` // whatever the host's completion_type
	tx.exec(`COMMIT` + noChain)
	if err, tx.err = tx.err, nil; err != nil {
		tx.exec(`ROLLBACK` + noChain)
	}
	restore := m.restore
	for _, v := range tx.staged {
		restore += `, ` + string(v) + ` = NULL`
	}
	if tx.exec(restore); tx.err != nil {
		sqldb.Discard(conn)
	}
	return err
}
