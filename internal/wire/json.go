package wire

import (
	"bytes"
	"encoding/json"
	"slices"

	fastjson "github.com/segmentio/encoding/json"
)

// Unmarshal is [json.Unmarshal], many times quicker on long strings. Raw values in the result
// may be parts of data.
func Unmarshal[T any](data []byte) (decoded T, _ error) {
	if IsShallow(data) { // since the quick decoder recurses
		if rest, err := fastjson.Parse(data, &decoded, fastjson.DontCopyRawMessage); err == nil && len(rest) == 0 {
			return decoded, nil
		}
		decoded = *new(T)
	}
	err := json.Unmarshal(data, &decoded)
	return decoded, err
}

// IsShallow reports whether JSON is nested no deeper than the SDK allows. It holds for text
// that is not JSON too, as far as a decoder would read it.
func IsShallow(data []byte) bool {
	const sdkDepth = 1000
	if bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) <= sdkDepth {
		return true
	}
	depth := 0
	for i := 0; i < len(data) && depth <= sdkDepth; i++ {
		switch data[i] {
		case '{', '[':
			depth++
		case '}', ']':
			depth = max(depth-1, 0)
		case '"':
			i = EndOfString(data, i) - 1
		}
	}
	return depth <= sdkDepth
}

// EndOfString returns the index after the JSON string that starts at open.
func EndOfString(data []byte, open int) (end int) {
	for end = open + 1; ; end++ {
		next := bytes.IndexByte(data[end:], '"')
		if next < 0 {
			return len(data)
		}
		end += next
		if backslashes := end - len(bytes.TrimRight(data[:end], `\`)); backslashes%2 == 0 {
			return end + 1
		}
	}
}

// AppendPiece adds to a message that is being read. It doubles the room, where append would
// copy a long message five times over.
func AppendPiece(message, piece []byte) []byte {
	if len(message)+len(piece) > cap(message) {
		message = slices.Grow(message, max(len(piece), len(message)))
	}
	return append(message, piece...)
}
