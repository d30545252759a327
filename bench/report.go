package main

import (
	"fmt"
	"html"
	"io"
	"math"
	"strconv"
	"strings"
)

// A row compares one of our figures with another.
type row struct {
	work         string
	ours, theirs *series
	must, goal   float64 // bounds on ours/theirs; a must of 0 is only reported
	lowerWins    bool
	peer         bool // the other is someone else's product, so the row is charted
}

func (r row) ratio() float64 { return r.ours.median() / r.theirs.median() }

func (r row) meets(bound float64) bool {
	if r.lowerWins {
		return r.ratio() <= bound
	}
	return r.ratio() >= bound
}

func (r row) fails() bool { return r.must != 0 && !r.meets(r.must) }

const tableHead = "| Work | Ours | Against | Theirs | Ratio | Must | Goal | Met |\n|---|--:|---|--:|--:|--:|--:|---|\n"

func (r row) String() string {
	bound := func(b float64) string {
		switch {
		case b == 0:
			return "–"
		case r.lowerWins:
			return fmt.Sprintf("≤ %g×", b)
		}
		return fmt.Sprintf("≥ %g×", b)
	}
	met := "must"
	switch {
	case r.fails():
		met = "**no**"
	case r.goal != 0 && r.meets(r.goal):
		met = "goal"
	case r.must == 0:
		met = "–"
	}
	return fmt.Sprintf("| %s | %v | %s | %v | %.2f× | %s | %s | %s |\n",
		r.work, r.ours, r.theirs.name, r.theirs, r.ratio(), bound(r.must), bound(r.goal), met)
}

func (s *series) String() string {
	return fmt.Sprintf("%s%s ±%.0f%%", figure(s.median()), s.unit, 100*s.spread())
}

// figure gives three significant digits, in groups of three.
func figure(v float64) string {
	if v < 999.5 {
		return strconv.FormatFloat(v, 'g', 3, 64)
	}
	step := math.Pow(10, max(math.Floor(math.Log10(v))-2, 0))
	digits := strconv.Itoa(int(math.Round(v/step) * step))
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// drawChart writes an SVG with a bar for each comparison with a peer. The scale is
// logarithmic, so that twice as good and half as good look alike.
func drawChart(w io.Writer, rows []row) error {
	const width, par, perDoubling, line, top = 940, 610, 56, 24, 44
	var bars strings.Builder
	y := top
	for _, r := range rows {
		if !r.peer {
			continue
		}
		advantage, colour := r.ratio(), "#1a7f64"
		if r.lowerWins {
			advantage = 1 / advantage
		}
		length := math.Log2(advantage) * perDoubling
		if length < 0 {
			colour = "#c2410c"
		}
		fmt.Fprintf(&bars, `<text x="10" y="%d">%s <tspan fill="#666">vs %s</tspan></text>`+"\n", y+13, html.EscapeString(r.work), html.EscapeString(r.theirs.name))
		fmt.Fprintf(&bars, `<rect x="%.1f" y="%d" width="%.1f" height="17" fill="%s"/>`+"\n", par+min(length, 0), y, math.Abs(length), colour)
		fmt.Fprintf(&bars, `<text x="%.1f" y="%d">%.1f×</text>`+"\n", par+max(length, 0)+6, y+13, advantage)
		y += line
	}
	_, err := fmt.Fprintf(w, `<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="10" y="24" font-size="15" font-weight="bold">How many times better mcptasks does (log scale; the line is a tie)</text>
%[3]s<path d="M%[4]d %[5]dV%[6]d" stroke="#333"/>
</svg>
`, width, y+10, bars.String(), par, top-6, y)
	return err
}
