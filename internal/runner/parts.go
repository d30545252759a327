package runner

import "context"

// A PartReader loads parts of one task by name.
type PartReader func(ctx context.Context, names ...string) (map[string][]byte, error)

// EachPart visits the parts numbered first to last, a few in memory at a time. It stops at the
// first error, and returns it.
func EachPart(ctx context.Context, read PartReader, name func(int) string, first, last int, visit func(n int, data []byte) error) error {
	const page = 64
	for ; first <= last; first += page {
		names := make([]string, min(page, last-first+1))
		for i := range names {
			names[i] = name(first + i)
		}
		parts, err := read(ctx, names...)
		for i := 0; err == nil && i < len(names); i++ {
			err = visit(first+i, parts[names[i]])
		}
		if err != nil {
			return err
		}
	}
	return nil
}
