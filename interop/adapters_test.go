package interop

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
)

// The adapters' own tests compile them. This one checks that a program can get
// them and all that they import, which their replace directives would hide.
func TestAdaptersInstallInASeparateModule(t *testing.T) {
	t.Parallel()
	const library = "github.com/mcptasks/mcptasks"
	shell, host, repo := testenv.Need(t, "sh", "install a POSIX shell"), t.TempDir(), snapshot(t)
	adapters := []string{library + "/agenttools/anthropictools", library + "/agenttools/einotools", library + "/agenttools/openaitools"}
	program := "package main\n"
	for _, adapter := range adapters {
		program += `import _ "` + adapter + "\"\n"
	}
	if err := os.WriteFile(filepath.Join(host, "main.go"), []byte(program+"func main() {}\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	script := "go mod init example.com/host\n" + strings.TrimSpace(readmeInstall(t)) +
		" " + strings.Join(adapters, "@main ") + "@main\ngo list -deps .\n"
	env := append(privateGoEnv(t), "MCPTASKS_GIT=file://"+repo)
	packages := string(run(t, host, env, shell, "-ec", script))
	for _, adapter := range adapters {
		if !strings.Contains(packages, adapter+"\n") {
			t.Errorf("the program lacks %s", adapter)
		}
	}
	if strings.Contains(packages, library+"/taskstore") {
		t.Error("an adapter links a store")
	}

	// After a release, each adapter can be had alone, and brings the library's version.
	const version = "v1.999.0"
	run(t, t.TempDir(), env, shell, "-ec", `git clone -q "$MCPTASKS_GIT" .; .ci/release `+version+`; git push -q --tags origin main`)
	variables, _, _ := strings.Cut(readmeInstall(t), "go get")
	for _, adapter := range adapters {
		script := variables + "go mod init example.com/host\ngo get " + adapter + "\ngo list -m " + library
		if got := strings.TrimSpace(string(run(t, t.TempDir(), env, shell, "-ec", script))); got != library+" "+version {
			t.Errorf("%s brought %s", adapter, got)
		}
	}
}
