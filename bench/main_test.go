package main

import (
	"slices"
	"strings"
	"testing"
)

func TestChoose(t *testing.T) {
	all := []string{"a", "b", "c"}
	for names, want := range map[string][]string{"": all, "c a": {"a", "c"}, "a misspelt": nil} {
		got, err := choose(all, func(name string) string { return name }, strings.Fields(names))
		if !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("%q gave %v, %v; want %v", names, got, err, want)
		}
	}
}
