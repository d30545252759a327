package child

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

const parentVariable = "CHILD_TEST_PARENT"

// The test runs itself as the parent. The program holds a pipe, whose end shows that it has gone.
func TestAProgramEndsWhenItsParentIsKilled(t *testing.T) {
	if os.Getenv(parentVariable) != "" {
		program := exec.CommandContext(t.Context(), "sleep", "120")
		program.ExtraFiles = []*os.File{os.Stdout}
		p, err := Start(program, time.Second)
		must.Succeed(t, err)
		fmt.Print("!")
		<-p.Done()
		return
	}
	out, in, err := os.Pipe()
	must.Succeed(t, err)
	defer out.Close()
	must.Succeed(t, out.SetReadDeadline(time.Now().Add(time.Minute)))
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env, parent.Stdout = append(os.Environ(), parentVariable+"=1"), in
	must.Succeed(t, parent.Start())
	must.Succeed(t, in.Close())
	started := make([]byte, 1)
	if _, err := out.Read(started); err != nil || string(started) != "!" {
		t.Fatalf("the parent wrote %q: %v", started, err)
	}
	must.Succeed(t, parent.Process.Kill())
	_ = parent.Wait() // it was killed
	if _, err := io.ReadAll(out); err != nil {
		t.Errorf("the program outlived its parent: %v", err)
	}
}
