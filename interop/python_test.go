package interop

import (
	"path/filepath"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
)

// pythonScript returns the command that runs a script with the packages in environment.yml. It
// uses the python in fastmcp's directory, so it is the right one even if another is first on PATH.
func pythonScript(t testing.TB, script string) []string {
	t.Helper()
	const hint = "run micromamba create -p DIR -f environment.yml in interop/, and add DIR/bin to PATH"
	bin := filepath.Dir(testenv.Need(t, "fastmcp", hint))
	testenv.Need(t, filepath.Join(bin, "docket"), hint)
	return []string{filepath.Join(bin, "python"), "-W", "ignore::DeprecationWarning", script}
}
