package gormstore

import (
	"encoding/hex"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/mcptasks/mcptasks/taskstore"
)

// inline puts args in place of a query's placeholders. Text and bytes go as hex,
// which no character set or sql_mode reads another way. That spares the round
// trip of preparing, and the limit of 65,535 parameters.
func inline(query string, args ...any) string {
	var b []byte
	for _, arg := range args {
		before, after, _ := strings.Cut(query, "?")
		b, query = appendLiteral(append(b, before...), arg), after
	}
	return string(b) + query
}

// A variable is the name of a session variable that holds a value.
type variable string

func appendLiteral(b []byte, value any) []byte {
	switch v := value.(type) {
	case nil:
		return append(b, "NULL"...)
	case variable:
		return append(b, v...)
	case int:
		return strconv.AppendInt(b, int64(v), 10)
	case int64:
		return strconv.AppendInt(b, v, 10)
	case []byte:
		return append(hex.AppendEncode(append(b, "x'"...), v), '\'')
	case string:
		return appendLiteral(b, []byte(v))
	case []string:
		if len(v) == 0 {
			return appendLiteral(b, nil) // IN () is an error
		}
		return appendList(b, v)
	}
	panic(fmt.Sprintf("gormstore: no MySQL literal for a %T", value))
}

func appendList[T any](b []byte, values []T) []byte {
	for i, v := range values {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendLiteral(b, v)
	}
	return b
}

// A statement is sent once it passes maxStatement, by at most one row. With no
// more than maxInline bytes of payload in a row, it stays below minPacket.
const (
	maxStatement = minPacket / 2
	maxInline    = minPacket / 8
)

// payload returns data, or a variable that it has been sent ahead to in pieces.
func (tx *mysqlTx) payload(data []byte) any {
	if len(data) <= maxInline {
		return data
	}
	if len(data) > tx.maxValue && tx.err == nil {
		// CONCAT would give NULL, with a mere warning.
		tx.err = fmt.Errorf("%w: %d bytes are more than the database's max_allowed_packet of %d", taskstore.ErrLimit, len(data), tx.maxValue)
	}
	v := variable("@mcptasks_" + strconv.Itoa(len(tx.staged)))
	tx.staged = append(tx.staged, v)
	var sent any = ""
	for piece := range slices.Chunk(data, maxInline) {
		tx.exec(inline(`SET ? = CONCAT(?, ?)`, v, sent, piece))
		sent = v
	}
	return v
}

// A bulkInsert sends rows in as few statements as they fit.
type bulkInsert struct {
	tx                *mysqlTx
	into, onDuplicate string
	rows              []byte
}

func (b *bulkInsert) add(values ...any) {
	b.rows = append(appendList(append(b.rows, ",("...), values), ')')
	if len(b.rows) > maxStatement {
		b.flush()
	}
}

func (b *bulkInsert) flush() {
	if len(b.rows) > 0 {
		b.tx.exec(b.into + ` VALUES ` + string(b.rows[1:]) + b.onDuplicate)
		b.rows = b.rows[:0]
	}
}
