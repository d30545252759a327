package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	seed "github.com/mcptasks/mcptasks/internal/ops/opstest"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testdb"
	"github.com/mcptasks/mcptasks/taskstore/memstore"
)

// A terminal is a process whose input and standard error are a pseudo-terminal.
type terminal struct {
	*process
	keyboard *os.File
	screen   *transcript
	closed   chan struct{} // once the screen has all that the process wrote
}

func (s shell) inTerminal(args ...string) *terminal { return s.command(args...).inTerminal() }

func (p *process) inTerminal() *terminal {
	t := p.t
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must.Succeed(t, err)
	t.Cleanup(func() { master.Close() })
	must.Succeed(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	must.Succeed(t, err)
	slave, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must.Succeed(t, err)
	defer slave.Close()

	term := &terminal{p, master, newTranscript(), make(chan struct{})}
	term.Stdin, term.Stderr = slave, slave
	term.Env = append(term.Env, "TERM=xterm")
	term.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	must.Succeed(t, term.Start())
	go func() {
		defer close(term.closed)
		_, _ = io.Copy(term.screen, master) // it ends in an error, with the process
	}()
	return term
}

func (term *terminal) answer(prompt, keys string) {
	term.t.Helper()
	term.screen.await(term.t, prompt)
	_, err := term.keyboard.WriteString(keys)
	must.Succeed(term.t, err)
}

func TestQuestionsInATerminal(t *testing.T) {
	t.Parallel()
	sh, store := onDatabase(t, testdb.SQLite)
	sh.env = append(sh.env, envToken+"=alice")
	n := startNode(t, store)
	question := script{Text: "How many?", Schema: form(`"n": {"type": "integer", "title": "Replicas", "maximum": 9}`, "n")}.String()
	ask := func() *terminal { return sh.inTerminal("call", n.url, "ask", question) }
	const prompt = "Replicas [integer]: "

	term := ask()
	term.answer(prompt, "three\r")
	term.screen.await(t, "whole number")
	term.answer(prompt, "30\r")
	term.screen.await(t, "maximum")
	term.answer(prompt, "4\x7f3\r") // with a backspace
	term.exits(exitOK).printsOnly(`accept {"n":3}` + "\n")

	term = ask()
	term.answer(prompt, "\x03") // Ctrl-C
	term.screen.await(t, "is cancelled")
	term.exits(exitInterrupted)

	term = ask()
	term.screen.await(t, "task ")
	id := term.screen.await(t, "\r\n")
	term.screen.await(t, prompt)
	sh.run(exitOK, "cancel", id)
	term.screen.await(t, "No longer waiting")
	term.exits(exitTaskFailed)

	term = ask()
	term.answer(prompt, "\x04") // Ctrl-D
	term.screen.await(t, "mcptasks wait")
	term.exits(exitUnanswered)
}

func TestConfirmationInATerminal(t *testing.T) {
	t.Parallel()
	sh, store := onDatabase(t, testdb.SQLite)
	seed.Add(t, store, seed.Task{})
	for _, c := range []struct {
		keys string
		code exitCode
		out  string
	}{{"\r", exitFailure, ""}, {"\x03", exitInterrupted, ""}, {"yes\r", exitOK, "Deleted 1 task.\n"}} {
		term := sh.inTerminal("purge", "--owner", "alice")
		term.answer("[y/N] ", c.keys)
		term.exits(c.code).printsOnly(c.out)
	}
}

// isCooked fails if the command has left the terminal without its echo or its signals.
func (term *terminal) isCooked() {
	term.t.Helper()
	state, err := unix.IoctlGetTermios(int(term.keyboard.Fd()), unix.TCGETS)
	must.Succeed(term.t, err)
	if cooked := uint32(unix.ECHO | unix.ICANON | unix.ISIG); state.Lflag&cooked != cooked {
		term.t.Error("the terminal was left in raw mode")
	}
}

func TestLineEditing(t *testing.T) {
	sh, n := asAlice(t)
	const left, right, up, home, end, del = "\x1b[D", "\x1b[C", "\x1b[A", "\x1b[H", "\x1bOF", "\x1b[3~"
	question := script{Text: "Who?", Schema: form(`"a": {"type": "string", "title": "A\u001b[2J"}, "b": {"type": "string", "maxLength": 4},
		"c": {"type": "string"}, "d": {"type": "string"}`, "a", "b", "c", "d")}.String()
	term := sh.inTerminal("call", n.url, "ask", question)
	term.answer(`A\u001b[2J: `, "dé"+left+left+"A"+right+"r"+end+"e!"+home+del+"a\x1b[15~\r") // with F5
	term.answer("b: ", "Grace\r")
	term.screen.await(t, "maxLength")
	term.answer("b: ", up+"\x7f\r")
	term.answer("c: ", strings.Repeat("x", 5000)+"\r")
	term.screen.await(t, "too long")
	term.answer("c: ", "one two\x17three\rtyped ahead\r") // with Ctrl-W
	term.exits(exitOK).printsOnly(`accept {"a":"adrée!","b":"Grac","c":"one three","d":"typed ahead"}` + "\n")
	term.isCooked()

	term = sh.inTerminal("call", n.url, "ask", nameForm.String(), "--keep")
	term.answer("name: ", "half\x03")
	term.screen.await(t, "Resume with: ")
	term.exits(exitInterrupted)
	term.isCooked()

	term = sh.inTerminal("call", n.url, "ask", nameForm.String())
	term.answer("name: ", "half")
	must.Succeed(t, term.Process.Signal(syscall.SIGTERM))
	term.exits(exitInterrupted)
	term.isCooked()
}

func TestAnswersComeFromTheTerminalAfterPipedArguments(t *testing.T) {
	sh, n := asAlice(t)
	term := sh.paste("echo " + shellQuote(nameForm.String()) + " | " + sh.command().Path + " call " + n.url + " ask -").inTerminal()
	term.answer("name: ", "Ada\r")
	term.exits(exitOK).prints(`"Ada"`)
}

func TestAResumeCommandAsksForItsSecrets(t *testing.T) {
	t.Parallel()
	sh, n := shell{t: t}, startNode(t, memstore.New())
	n.key.Store("hunter2")
	p := sh.run(exitUnanswered, "call", n.url, "ask", nameForm.String(), "-H", "X-Key: hunter2", "--token", "alice").hides("hunter2", "alice")
	term := sh.paste(p.resumeCommand()).inTerminal()
	term.answer("X_KEY (not shown): ", "hunter2\r")
	term.answer("TOKEN (not shown): ", "alice\r")
	term.answer("name: ", "\x1b[AAda\r") // which must not bring a secret back
	term.exits(exitOK).printsOnly(`accept {"name":"Ada"}` + "\n")
	if clientrig.Receive(t, term.closed); term.screen.Has("hunter2") || term.screen.Has("alice") {
		t.Errorf("a secret is on the screen:\n%s", term.screen)
	}
}
