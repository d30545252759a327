package main

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// A transcript is output that a test can wait for.
type transcript struct {
	testlog.Buffer
	grew chan struct{}
	seen int // how much of it await has passed
}

func newTranscript() *transcript { return &transcript{grew: make(chan struct{}, 1)} }

func (tr *transcript) Write(p []byte) (int, error) {
	defer chans.Nudge(tr.grew)
	return tr.Buffer.Write(p)
}

// await waits for more output, up to the given text, and returns what came before it.
func (tr *transcript) await(t *testing.T, text string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), testrig.Patience)
	defer cancel()
	for {
		if before, _, found := strings.Cut(tr.String()[tr.seen:], text); found {
			tr.seen += len(before) + len(text)
			return before
		}
		select {
		case <-tr.grew:
		case <-ctx.Done():
			t.Fatalf("never saw %q in:\n%s", text, tr)
		}
	}
}

// A shell runs the command as a real process.
type shell struct {
	t     *testing.T
	env   []string
	dir   string
	input string
}

func (s shell) piping(input string) shell {
	s.input = input
	return s
}

type process struct {
	t *testing.T
	*exec.Cmd
	out, log *transcript
}

func (s shell) command(args ...string) *process {
	path := testenv.Build(s.t, "github.com/mcptasks/mcptasks/cmd/mcptasks")
	ctx, cancel := context.WithTimeout(s.t.Context(), 2*testrig.Patience)
	s.t.Cleanup(cancel)
	p := &process{s.t, exec.CommandContext(ctx, path, args...), newTranscript(), newTranscript()}
	p.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "MCPTASKS_") }), s.env...)
	p.Dir, p.Stdin, p.Stdout, p.Stderr = s.dir, strings.NewReader(s.input), p.out, p.log
	return p
}

func (s shell) start(args ...string) *process {
	s.t.Helper()
	p := s.command(args...)
	must.Succeed(s.t, p.Start())
	return p
}

func (s shell) run(want exitCode, args ...string) *process {
	s.t.Helper()
	return s.start(args...).exits(want)
}

// json runs a command that must succeed, with --json.
func (s shell) json(args ...string) gjson.Result {
	s.t.Helper()
	out := s.run(exitOK, append(args, "--json")...).out.String()
	if !gjson.Valid(out) {
		s.t.Fatalf("%q printed what is not JSON:\n%s", args, out)
	}
	return gjson.Parse(out)
}

// exits waits for the exit code. It also checks that nothing was printed that would act on a terminal.
func (p *process) exits(want exitCode) *process {
	p.t.Helper()
	_ = p.Wait()
	all := p.out.String() + p.log.String()
	if got := exitCode(p.ProcessState.ExitCode()); got != want {
		p.t.Fatalf("%q exited with %d, want %d:\n%s", p.Args[1:], got, want, all)
	}
	acts := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' || r == '\u202e' }
	if strings.ContainsFunc(strings.ReplaceAll(all, "\r\n", "\n"), acts) || !utf8.ValidString(all) {
		p.t.Errorf("%q printed a control code: %q", p.Args[1:], all)
	}
	return p
}

func (p *process) has(tr *transcript, texts []string) *process {
	p.t.Helper()
	for _, text := range texts {
		if !tr.Has(text) {
			p.t.Errorf("%q: no %q in:\n%s", p.Args[1:], text, tr)
		}
	}
	return p
}

// prints checks standard output, and says checks standard error.
func (p *process) prints(texts ...string) *process { p.t.Helper(); return p.has(p.out, texts) }
func (p *process) says(texts ...string) *process   { p.t.Helper(); return p.has(p.log, texts) }

func (p *process) printsOnly(want string) *process {
	p.t.Helper()
	equal(p.t, p.out.String(), want)
	return p
}

func (p *process) hides(texts ...string) *process {
	p.t.Helper()
	for _, text := range texts {
		if all := p.out.String() + p.log.String(); strings.Contains(all, text) {
			p.t.Errorf("%q: %q is in:\n%s", p.Args[1:], text, all)
		}
	}
	return p
}

func equal(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// hostile would clear the screen, set the title, go back over a line and reverse it.
const hostile = "A\x1b[2J\x1b]0;x\a\u009b1m\x7f\b\rB\u202eC\nforged"

func TestHelpAndCompletion(t *testing.T) {
	t.Parallel()
	sh := shell{t: t}
	sh.run(exitOK, "--help").prints("migrate", "call", "Exit codes")
	sh.run(exitOK, "--version").prints("mcptasks version")
	sh.run(exitOK, "completion", "bash").prints("__start_mcptasks")
	sh.run(exitOK, "__complete", "list", "--status", "").prints("stuck\n", "failed\n")
}

func TestMistakesOnTheCommandLine(t *testing.T) {
	t.Parallel()
	const server = "http://127.0.0.1:0/mcp" // nothing can listen there
	for want, args := range map[string][]string{
		"Did you mean":         {"lst"},
		"unknown flag":         {"list", "--al"},
		"accepts 1 arg":        {"show"},
		"say which":            {"migrate"},
		`"sideways"`:           {"migrate", "sideways"},
		"--db or MCPTASKS":     {"stats"},
		"is not supported":     {"stats", "--db", "oracle://x"},
		"is not one of":        {"list", "--status", "done"},
		"such as 90s":          {"list", "--older-than", "7"},
		"--limit must":         {"list", "--limit", "0"},
		"--window must":        {"stats", "--window", "0"},
		"cursor is not":        {"list", "--cursor", "2"},
		"not a task's ID":      {"cancel", "42"},
		"say what to delete":   {"purge", "--yes", "--service", "x"},
		"--owner is empty":     {"purge", "--yes", "--older-than", "1d", "--owner", ""},
		"--dialect or --db":    {"migrate", "sql"},
		"start with http":      {"tools", "localhost:8080/mcp"},
		"double quotes":        {"call", server, "x", "{a:1}"},
		"one JSON object":      {"call", server, "x", "[1]"},
		"a handle is":          {"wait", server},
		"no server is named":   {"tools"},
		"name the server once": {"tools", "--server", server, "--", "x"},
		"is a command":         {"tools", "-H", "A: b", "--", "x"},
		"a name, a colon":      {"tools", server, "-H", "A: b\r\nC: d"},
		"NOT_SET is not set":   {"tools", server, "--token", "${env:NOT_SET}"},
		"such as 90s, 15m or":  {"tools", server, "--timeout", "soon"},
		"the tool's name":      {"call", server},
		"it is empty":          {"call", server, "x", "-"},
		"is for a database":    {"list", server, "--owner", "a"},
		"needs the database":   {"list", server, "--status", "stuck"},
		"are for a server":     {"list", "--db", "x", "--token", "a"},
	} {
		shell{t: t}.run(exitUsage, args...).says(want, "--help").printsOnly("")
	}
}

func TestPasswordsAreNeverPrinted(t *testing.T) {
	t.Parallel()
	const nowhere = "127.0.0.1:0"
	for _, url := range []string{
		"postgres://u:hunter2@" + nowhere + "/db",
		"postgres://u:hunter2/\"#%z@x@" + nowhere + "/db",
		"postgres://" + nowhere + "/db?password=hunter2&sslmode=odd",
		"mysql://u:hunter2@" + nowhere + "/db",
		"u:hunter2@tcp(" + nowhere + ")/db",
		"host=127.0.0.1 port=0 password='a hunter2'",
		"http://u:hunter2@" + nowhere + "/mcp?api_key=hunter2",
	} {
		sh := shell{t: t, dir: t.TempDir()}
		for _, args := range [][]string{{"migrate", "up", "--db", url}, {url}, {"list", "--limit=" + url}, {"list", "--status", url}, {"tools", url}} {
			p := sh.start(args...)
			if p.Wait() == nil {
				t.Errorf("%q succeeded", args)
			}
			p.says("mcptasks: ").hides("hunter")
		}
	}
	shell{t: t, env: []string{envDB + "=postgres://u:hunter2@h/db", envToken + "=hunter2"}}.run(exitOK, "list", "--help").hides("hunter2")
}
