// Package topic holds the rules for topics that every bus shares.
package topic

import (
	"fmt"
	"hash/crc32"
	"strings"
)

const maxLength = 48

// Check returns an error for the first topic that signalbus.Bus does not allow.
func Check(topics []string) error {
	for _, topic := range topics {
		if topic == "" || len(topic) > maxLength || strings.ContainsFunc(topic, forbidden) {
			return fmt.Errorf("topic %.60q is not 1 to %d lower-case letters, digits and underscores", topic, maxLength)
		}
	}
	return nil
}

func forbidden(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '_'
}

// Bucket spreads topics over n buckets. Nodes of different releases must agree
// on it, so it can never change.
func Bucket(topic string, n int) int {
	return int(crc32.ChecksumIEEE([]byte(topic)) % uint32(n))
}
