// Package bisect splits a batch that fails, so that a few bad items do not hold up the rest.
package bisect

import "cmp"

// maxFailures is how many single items may fail before Do gives up. By then the cause is
// probably not in the items, as when the database is down.
const maxFailures = 8

// Do calls do with the items. If that fails it tries each half, and so on down to single items.
// It returns the error of the first single item that failed, and stops early once several have.
func Do[T any](items []T, do func([]T) error) (first error) {
	failures := 0
	var try func([]T)
	try = func(items []T) {
		if failures == maxFailures {
			return
		}
		switch err := do(items); {
		case err == nil:
		case len(items) > 1:
			try(items[:len(items)/2])
			try(items[len(items)/2:])
		default:
			first, failures = cmp.Or(first, err), failures+1
		}
	}
	try(items)
	return first
}
