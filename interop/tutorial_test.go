package interop

import (
	"bufio"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
)

// codeBlocks returns a page's code blocks in one language.
func codeBlocks(t *testing.T, page, language string) (blocks []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("..", page))
	must.Succeed(t, err)
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		blocks = append(blocks, block[1])
	}
	return blocks
}

// readmeInstall returns the README's commands that get the library.
func readmeInstall(t *testing.T) string {
	t.Helper()
	for _, block := range codeBlocks(t, "README.md", "sh") {
		if strings.Contains(block, "go get") {
			return block
		}
	}
	t.Fatal("the README has no block with go get")
	return ""
}

func TestTutorialInASeparateModule(t *testing.T) {
	t.Parallel()
	shell, dir, repo := testenv.Need(t, "sh", "install a POSIX shell"), t.TempDir(), snapshot(t)
	for _, block := range codeBlocks(t, "docs/tutorial.md", "go") { // a later stage replaces an earlier one's file
		name, _, _ := strings.Cut(strings.TrimPrefix(block, "// "), "\n")
		quick := strings.ReplaceAll(block, "time.After(time.Second)", "time.After(time.Millisecond)")
		must.Succeed(t, os.WriteFile(filepath.Join(dir, name), []byte(quick), 0o644))
	}
	// Our go.sum stands in for the checksum database, which needs the network.
	script := `go mod init deployer; git -C "$SNAPSHOT" show main:go.sum >go.sum` + "\n" + readmeInstall(t) + "go get .\ngo build\n"
	run(t, dir, append(privateGoEnv(t), "SNAPSHOT="+repo, "MCPTASKS_GIT=file://"+repo), shell, "-ec", script)

	first, client, _ := startTutorialNode(t, dir)
	id := client.Start(t, "deploy", testrig.Object{})
	client.Await(t, id, "input_required")
	must.Succeed(t, first.Process.Kill())

	second, client, log := startTutorialNode(t, dir)
	client.Answer(t, id, testrig.Object{})
	if got := client.Text(t, id); got != "Deployed." {
		t.Errorf("the task's result is %q", got)
	}
	must.Succeed(t, second.Process.Signal(os.Interrupt))
	logged, err := io.ReadAll(log)
	must.Succeed(t, errors.Join(err, second.Wait()))
	if text := string(logged); strings.Contains(text, "building") || !strings.Contains(text, "rolling out") {
		t.Errorf("the second node should have run only the second step, and logged:\n%s", text)
	}
}

// startTutorialNode returns the process, a client of it, and the rest of its log.
func startTutorialNode(t *testing.T, dir string) (*exec.Cmd, testrig.Client, io.Reader) {
	cmd := exec.CommandContext(clientrig.Context(t), filepath.Join(dir, "deployer"), "127.0.0.1:0")
	cmd.Dir = dir
	stderr, err := cmd.StderrPipe()
	must.Succeed(t, err)
	must.Succeed(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has killed it
	for log := bufio.NewReader(stderr); ; {
		line, err := log.ReadString('\n')
		must.Succeed(t, err)
		t.Log(line)
		if _, url, found := strings.Cut(line, " serves "); found {
			return cmd, testrig.Client{URL: strings.TrimSpace(url), Token: "alice"}, log
		}
	}
}

// The user's git settings, such as signing and hooks, do not apply.
var plainGitEnv = []string{
	"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1",
	"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com",
}

// snapshot commits the working tree to a new repository, so that uncommitted
// changes are tested too, and returns its path.
func snapshot(t *testing.T) string {
	git, repo := testenv.Need(t, "git", "install git"), t.TempDir()
	run(t, repo, plainGitEnv, git, "init", "-q", "--bare", "-b", "main")
	inTree := []string{"--git-dir", repo, "--work-tree", "."}
	run(t, "..", plainGitEnv, git, append(inTree, "add", ".")...)
	run(t, "..", plainGitEnv, git, append(inTree, "commit", "-qm", "Snapshot")...)
	return repo
}

// privateGoEnv gives the go command a module cache of its own, so that the
// snapshot never enters the user's. Modules come from the user's cache, or else from their proxy.
func privateGoEnv(t *testing.T) []string {
	setting := func(name string) string { return strings.TrimSpace(string(run(t, "", nil, "go", "env", name))) }
	proxies := slices.DeleteFunc(strings.Split(setting("GOPROXY"), ","), func(p string) bool { return p == "direct" })
	proxies = slices.Insert(proxies, 0, "file://"+filepath.Join(setting("GOMODCACHE"), "cache", "download"))
	return append([]string{
		"GOMODCACHE=" + t.TempDir(),
		"GOPROXY=" + strings.Join(proxies, ","),
		"GOSUMDB=off",
		"GOWORK=off",
		// -modcacherw lets the cache be removed. -trimpath lets the next run reuse this one's builds.
		"GOFLAGS=-modcacherw -trimpath -buildvcs=false",
		// The SQLite driver's flags hold its path, so it is compiled on every run.
		"CGO_CFLAGS=-O0",
		"GIT_ALLOW_PROTOCOL=file",
	}, plainGitEnv...)
}
