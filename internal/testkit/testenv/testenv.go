// Package testenv gives tests real servers and programs.
//
// A test that needs a program that is not installed is skipped with a message
// that says what to install. Under CI=true it fails instead.
//
// A package that calls [Postgres], [MySQL], [Redis] or [Build] must have
//
//	func TestMain(m *testing.M) { testenv.Main(m) }
package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"sync"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
)

// shared holds what lives as long as the test binary.
var shared struct {
	sync.Mutex
	inMain   bool
	cleanups []func()
}

// Main runs the tests, stops the servers that they shared, and exits.
func Main(m *testing.M) {
	shared.inMain = true
	code := m.Run()
	shared.Lock()
	for _, cleanup := range shared.cleanups {
		cleanup()
	}
	os.Exit(code)
}

func atExit(cleanup func()) {
	shared.Lock()
	defer shared.Unlock()
	shared.cleanups = append(shared.cleanups, cleanup)
}

func requireMain(t testing.TB) {
	t.Helper()
	if !shared.inMain {
		t.Fatal("nothing would clean up after this package: add func TestMain(m *testing.M) { testenv.Main(m) }")
	}
}

// check ends the test if err is set: as a skip if a program is missing and
// this is not CI, else as a failure.
func check(t testing.TB, err error) {
	t.Helper()
	if _, missing := errors.AsType[*localserver.NotInstalledError](err); missing && os.Getenv("CI") != "true" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// Need returns the path of an installed program.
func Need(t testing.TB, program, installHint string) string {
	t.Helper()
	found, err := localserver.Find(program, installHint)
	check(t, err)
	return found
}

var builds sync.Map // import path → func() (string, error)

// Build returns the path of the executable for a main package, which it builds
// once per test binary.
func Build(t testing.TB, importPath string) string {
	t.Helper()
	return BuildIn(t, "", importPath)
}

// BuildIn is [Build] with the requirements of the module in another folder.
func BuildIn(t testing.TB, module, importPath string) string {
	t.Helper()
	requireMain(t)
	once, _ := builds.LoadOrStore(importPath, sync.OnceValues(func() (string, error) { return build(module, importPath) }))
	executable, err := once.(func() (string, error))()
	check(t, err)
	return executable
}

func build(module, importPath string) (string, error) {
	dir, err := os.MkdirTemp("", "mcptasks-build-")
	if err != nil {
		return "", err
	}
	atExit(func() { _ = os.RemoveAll(dir) })
	executable := filepath.Join(dir, path.Base(importPath))
	if runtime.GOOS == "windows" {
		executable += ".exe"
	}
	cmd := exec.Command("go", "build", "-buildvcs=false", "-o", executable, importPath)
	cmd.Dir = module
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building %s: %w:\n%s", importPath, err, output)
	}
	return executable, nil
}
