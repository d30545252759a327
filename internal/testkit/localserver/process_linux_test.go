package localserver_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
)

func TestServersDieWithAKilledParent(t *testing.T) {
	const asParent = "LOCALSERVER_TEST_PARENT"
	if os.Getenv(asParent) != "" {
		postgres := testenv.OwnPostgres(t)
		fmt.Println(postgres.Addr, testenv.PgBouncer(t, postgres.URL).Addr, testenv.OwnRedis(t).Addr)
		_, _ = io.ReadAll(os.Stdin)
		return
	}
	t.Parallel()
	for _, program := range []string{"initdb", "pgbouncer", "redis-server"} {
		testenv.Need(t, program, "install PostgreSQL, PgBouncer and Redis")
	}
	// Unlike t.TempDir, this is a directory that the servers' user can enter.
	dir, err := os.MkdirTemp("", "mcptasks-parent-")
	must.Succeed(t, err)
	defer os.RemoveAll(dir)
	must.Succeed(t, os.Chmod(dir, 0o755))

	parent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), asParent+"=1", "TMPDIR="+dir)
	_, err = parent.StdinPipe()
	must.Succeed(t, err)
	stdout, err := parent.StdoutPipe()
	must.Succeed(t, err)
	must.Succeed(t, parent.Start())
	line, _ := bufio.NewReader(stdout).ReadString('\n')
	must.Succeed(t, parent.Process.Kill())
	_ = parent.Wait()

	if strings.Count(line, "127.0.0.1:") != 3 {
		t.Fatalf("the parent printed %q", line)
	}
	for addr := range strings.FieldsSeq(line) {
		for deadline := time.Now().Add(30 * time.Second); listening(addr); time.Sleep(10 * time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("%s outlived its parent", addr)
			}
		}
	}
}
