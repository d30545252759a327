package interop

import (
	"path/filepath"
	"regexp"
	"strconv"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
)

// The suite exits 0 when it skips a scenario, so only the counts show that it ran.
var checksByScenario = map[string]int{
	"lifecycle":              9,
	"capability-negotiation": 5,
	"wire-fields":            4,
	"request-state-removal":  3,
	"mrtr-input":             4,
	"request-headers":        5,
	"dispatch-and-envelope":  9,
	"required-task-error":    3,
	"mrtr-composition":       2,
}

// conformanceChecks is their sum.
const conformanceChecks = 44

var conformanceSummary = regexp.MustCompile(`(?m)^Passed: (\d+)/\d+, 0 failed, 0 warnings$`)

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, database := range map[string]func(testing.TB) string{
		"memory":   func(testing.TB) string { return "memory" },
		"sqlite":   sqliteFile,
		"postgres": testenv.Postgres,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			node(t)
			suite := npmProgram(t, "conformance")
			server := testrig.StartServer(t, "-anonymous", "-db", database(t)) // the suite sends no token
			total := 0
			for scenario, want := range checksByScenario {
				output := runScript(t, nodeScript(t, suite), "server", "--url", server.URL, "--scenario", "tasks-"+scenario)
				passed := 0
				if summary := conformanceSummary.FindSubmatch(output); summary != nil {
					passed, _ = strconv.Atoi(string(summary[1]))
				}
				if passed != want {
					t.Errorf("%s: want %d checks passed, with no failure or warning:\n%s", scenario, want, output)
				}
				total += passed
			}
			t.Logf("%d of %d checks passed", total, conformanceChecks)
			if total != conformanceChecks {
				t.Fail()
			}
		})
	}
}

func sqliteFile(t testing.TB) string { return filepath.Join(t.TempDir(), "tasks.db") }
