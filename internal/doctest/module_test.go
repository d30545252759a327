package doctest

import (
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// Snippets may use a module's public packages, what those import, and these, by the
// module's directory. Each of these wins over any other package of its name.
var extraPackages = map[string][]string{
	".": {
		"crypto/rand", "os/signal", "github.com/modelcontextprotocol/go-sdk/auth",
		"gorm.io/driver/mysql", "gorm.io/driver/postgres", "gorm.io/driver/sqlite",
	},
	"agenttools/einotools": {"github.com/cloudwego/eino/compose"},
}

var (
	private = regexp.MustCompile(`(^|/)(internal|vendor|cmd|examples)(/|$)`)
	adapter = regexp.MustCompile(`\b(openaitools|anthropictools|einotools)\.`)
)

// A module has the compiled packages that a snippet may import.
type module struct {
	importer types.Importer
	paths    map[string]string // by package name
}

var modules = map[string]*module{} // by directory

// moduleFor returns the module of the adapter that the code uses, or else the
// library's. Each is compiled once, by one run of the go command.
func moduleFor(t *testing.T, code string) *module {
	dir := "."
	if m := adapter.FindStringSubmatch(code); m != nil {
		if testing.Short() {
			t.Skip("an adapter's SDK is slow to compile")
		}
		dir = "agenttools/" + m[1]
	}
	if modules[dir] == nil {
		public := slices.DeleteFunc(goList(t, dir, "./..."), private.MatchString)
		modules[dir] = compile(t, dir, append(public, extraPackages[dir]...))
	}
	return modules[dir]
}

func compile(t *testing.T, dir string, packages []string) *module {
	paths, files := map[string]string{}, map[string]string{}
	for _, line := range goList(t, dir, append([]string{"-deps", "-export", "-f", "{{.Name}} {{.ImportPath}} {{.Export}}"}, packages...)...) {
		fields := strings.SplitN(line, " ", 3)
		name, path := fields[0], fields[1]
		files[path] = fields[2]
		other, taken := paths[name]
		shorter := len(path) < len(other) && !slices.Contains(packages, other)
		if !private.MatchString(path) && (!taken || shorter || slices.Contains(packages, path)) {
			paths[name] = path
		}
	}
	return &module{importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		if files[path] == "" {
			return nil, fmt.Errorf("add %s to extraPackages", path)
		}
		return os.Open(files[path])
	}), paths}
}

func goList(t *testing.T, dir string, args ...string) []string {
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = filepath.Join(root, dir), t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("go list in %s: %v", dir, err)
	}
	return strings.Split(strings.TrimSuffix(string(out), "\n"), "\n")
}
