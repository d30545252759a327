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
	var random [16]byte
	_, _ = rand.Read(random[:]) // never fails
	return encodeID(time.Now(), random)
}

// IDAt returns the lowest ID of t's millisecond. As [Newest.Before], it selects
// the tasks whose IDs were made before then, by the clocks of their nodes.
func IDAt(t time.Time) string { return encodeID(t, [16]byte{}) }

func encodeID(t time.Time, random [16]byte) string {
	var raw [8 + 16]byte
	binary.BigEndian.PutUint64(raw[:8], uint64(min(max(t.UnixMilli(), 0), 1<<48-1)))
	copy(raw[8:], random[:])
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
