package ops

import (
	"cmp"
	"errors"
	"fmt"
	"hash/fnv"
	"regexp"
	"strings"

	"github.com/mcptasks/mcptasks/internal/record"
	"github.com/mcptasks/mcptasks/taskstore"
)

// An ErrorGroup is the tasks of a tool whose errors differ only in numbers, IDs and quoted words.
type ErrorGroup struct {
	Key    string `json:"key"`  // for [FilterText.Error]
	Text   string `json:"text"` // of the latest
	Tasks  int    `json:"tasks"`
	Varies bool   `json:"varies,omitempty"` // they do not all have that text
}

func erred(t *taskstore.Task) bool { return t.ToolError || t.Status == taskstore.Failed }

// message is t's status message, or the text of its error.
func message(t *taskstore.Task) string {
	if t.ToolError {
		return cmp.Or(t.Message, "The result reports an error.")
	}
	return t.Message
}

// statusCode matches a word and a code after it, which says what kind of error it is.
var statusCode = regexp.MustCompile(`(?i)^(status|code|http|error|errno|sqlstate):? \(?\d{1,5}\W?$`)

// errorKey is the same for the errors of one [ErrorGroup].
func errorKey(text string) string {
	const compared = 400 // bytes, which bounds the work for each task
	var shape []byte
	previous := ""
	for word := range strings.FieldsSeq(record.Abridge(text, compared)) {
		if varies := strings.ContainsAny(word, `0123456789@"`) || word[0] == '\''; !varies || len(word) < 8 && statusCode.MatchString(previous+" "+word) {
			shape = append(shape, word...)
		}
		shape, previous = append(shape, ' '), word
	}
	sum := fnv.New64a()
	_, _ = sum.Write(shape) // never fails
	return fmt.Sprintf("%010x", sum.Sum64()>>24)
}

var errorKeyForm = regexp.MustCompile(`^([0-9a-f]{10})?$`)

func parseErrorKey(s string) (string, error) {
	key := strings.ToLower(strings.TrimSpace(s))
	if !errorKeyForm.MatchString(key) {
		return "", errors.New("the error must be a key from the table by tool, such as 3fa91c07be")
	}
	return key, nil
}
