package schema

import (
	"regexp"
	"regexp/syntax"
)

// unicodeClass matches \p{L}, which Go has and OpenAI refuses.
var unicodeClass = regexp.MustCompile(`\\[pP]`)

// portable reports whether providers take a pattern. They refuse lookarounds and
// backreferences, and so does Go's parser.
func portable(pattern string) bool {
	_, err := syntax.Parse(pattern, syntax.Perl)
	return err == nil && !unicodeClass.MatchString(pattern)
}

// dropPatterns moves a pattern that providers refuse into the description.
func dropPatterns(s object) {
	if pattern, ok := s["pattern"].(string); ok && !portable(pattern) {
		delete(s, "pattern")
		describe(s, "Must match the regular expression "+pattern)
	}
	not, _ := s["not"].(object)
	if pattern, ok := not["pattern"].(string); ok && !portable(pattern) {
		delete(s, "not") // without its pattern it would forbid everything
	}
	byPattern, _ := s["patternProperties"].(object)
	for pattern := range byPattern {
		if !portable(pattern) {
			delete(byPattern, pattern)
			delete(s, "additionalProperties") // which would now apply to what the pattern matched
		}
	}
}
