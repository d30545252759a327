package main

import (
	"strings"
	"testing"
)

func TestARowIsJudgedByItsMedians(t *testing.T) {
	ours, theirs := &series{values: []float64{90, 10, 30}}, &series{name: "peer", values: []float64{10, 10, 1000}}
	for _, c := range []struct {
		row   row
		fails bool
		met   string
	}{
		{row{must: 2, goal: 3}, false, "goal"},
		{row{must: 3, goal: 4}, false, "must"},
		{row{must: 3.1, goal: 4}, true, "**no**"},
		{row{must: 2, goal: 1, lowerWins: true}, true, "**no**"},
		{row{must: 3, goal: 1, lowerWins: true}, false, "must"},
		{row{goal: 1, lowerWins: true}, false, "–"},
	} {
		c.row.ours, c.row.theirs = ours, theirs
		if line := c.row.String(); c.row.fails() != c.fails || !strings.Contains(line, "| 3.00× |") || !strings.HasSuffix(line, "| "+c.met+" |\n") {
			t.Errorf("want %s, failing %v: %s", c.met, c.fails, line)
		}
	}
}

func TestFiguresHaveThreeDigits(t *testing.T) {
	for value, want := range map[float64]string{0.4567: "0.457", 999.7: "1,000", 12_345: "12,300", 1e6: "1,000,000"} {
		if got := figure(value); got != want {
			t.Errorf("%v: got %s, want %s", value, got, want)
		}
	}
}
