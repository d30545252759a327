package taskstore

import (
	"crypto/rand"
	"encoding/base32"
	"encoding/binary"
	"time"
)

// The alphabet is in byte order, so IDs sort by time and new rows land together
// at the end of an index.
var idEncoding = base32.NewEncoding("0123456789abcdefghijklmnopqrstuv").WithPadding(base32.NoPadding)

const idLength = 36

// NewID returns a task ID: 48 bits of time, then 128 random bits.
func NewID() string {
	var raw [8 + 16]byte
	binary.BigEndian.PutUint64(raw[:8], uint64(time.Now().UnixMilli()))
	_, _ = rand.Read(raw[8:]) // never fails
	return idEncoding.EncodeToString(raw[2:])
}

// ValidID reports whether id has the form that [NewID] gives. No task has any
// other.
func ValidID(id string) bool {
	for _, c := range []byte(id) {
		if (c < '0' || c > '9') && (c < 'a' || c > 'v') {
			return false
		}
	}
	return len(id) == idLength
}
