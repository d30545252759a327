package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

// paste gives a line to a real shell.
func (s shell) paste(line string) *process {
	path, err := exec.LookPath("sh")
	must.Succeed(s.t, err)
	p := s.command("-c", line)
	p.Path = path
	return p
}

func (s shell) runPasted(want exitCode, line string) *process {
	s.t.Helper()
	p := s.paste(line)
	must.Succeed(s.t, p.Start())
	return p.exits(want)
}

func (s shell) with(variables ...string) shell {
	s.env = slices.Concat(s.env, variables)
	return s
}

func (p *process) resumeCommand() string {
	p.t.Helper()
	p.log.await(p.t, " with: ")
	return p.log.await(p.t, "\n")
}

func TestAResumeCommandWorksAndShowsNoSecret(t *testing.T) {
	sh, n := asAlice(t)
	n.key.Store("hunter2")
	ask := func(sh shell, server ...string) string {
		t.Helper()
		args := slices.Concat([]string{"call"}, server, []string{"ask", nameForm.String()})
		return sh.run(exitUnanswered, args...).hides("hunter2", "alice").resumeCommand()
	}
	resumes := func(sh shell, line string) {
		t.Helper()
		sh.piping("Ada\n").runPasted(exitOK, line).prints("Ada").hides("hunter2")
	}
	exported := sh.with("MY_KEY=hunter2")
	resumes(exported, ask(exported, n.url, "-H", "X-Key: hunter2"))
	resumes(exported, ask(exported, n.url, "-H", "X-Key: ${env:MY_KEY}", "--protocol", "2025-11-25"))
	resumes(exported, ask(exported, n.url+"?a=it's&api_key=hunter2"))
	resumes(exported, ask(exported, "--server", n.url+"?api_key=${env:MY_KEY}"))

	line := ask(sh.with("API_KEY=another"), n.url+"?api_key=hunter2")
	sh.runPasted(exitUsage, line).says("API_KEY_2 is not set")
	resumes(sh.with("API_KEY_2=hunter2"), line)

	// A handle may come from a stranger.
	exported.run(exitFailure, "wait", n.url+"?api_key=${env:MY_KEY}#id").says("403")
	line = ask(exported, n.url+"?api_key=hunter2&next=${env:HOME}")
	if strings.Contains(line, "${env:HOME}") {
		t.Errorf("%s would send the server a variable that its URL named", line)
	}
	resumes(exported, line)
}

func TestSecretsInACommand(t *testing.T) {
	t.Setenv("SOME_TOKEN", "positional")
	for _, c := range [][2]string{
		{"npx -y @scope/server@1.2 --key-file x", "npx -y @scope/server@1.2 --key-file x"},
		{"s --api-key abc --token=def", "s --api-key ${env:API_KEY} --token=${env:TOKEN_2}"},
		{"s postgres://u:p@ss@host/db?x=1&password=b", "s postgres://u:${env:PASSWORD_2}@host/db?x=1&password=${env:PASSWORD_3}"},
		{"docker run -e GH_TOKEN=a&b img:1@sha256:0", "docker run -e GH_TOKEN=${env:GH_TOKEN_2} img:1@sha256:0"},
		{`s Authorization:abc {"apiKey":"a\"b"}`, `s Authorization:${env:AUTHORIZATION} {"apiKey":"${env:APIKEY}"}`},
		{"s --header=Authorization:abc X-Auth:def", "s --header=Authorization:${env:AUTHORIZATION} X-Auth:${env:X_AUTH}"},
		{"s positional --token ${env:MINE}", "s ${env:SOME_TOKEN} --token ${env:MINE}"},
	} {
		for _, name := range []string{"TOKEN", "PASSWORD", "GH_TOKEN"} {
			t.Setenv(name, "taken")
		}
		t.Setenv("API_KEY", "")
		equal(t, strings.Join(secretNames{}.inCommand(strings.Fields(c[0])), " "), c[1])
	}
	equal(t, secretNames{}.within("AUTH_HEADER=Bearer abc"), "AUTH_HEADER=Bearer ${env:BEARER}")
	equal(t, secretNames{}.within("--header=Authorization: Bearer abc"), "--header=Authorization: Bearer ${env:AUTHORIZATION}")
}

func TestAnOddIDSurvivesTheShell(t *testing.T) {
	t.Parallel()
	for _, id := range []string{"plain", "--help", "a b#c%20'", hostile} {
		cmd := new(app).waitCommand()
		flags := &clientFlags{serverFlags: &serverFlags{server: "http://127.0.0.1:0"}}
		printed, err := exec.Command("sh", "-c", "printf %s "+plain(shellQuote(formatID(id)))).Output()
		must.Succeed(t, err)
		must.Succeed(t, cmd.ParseFlags([]string{string(printed)}))
		_, handle, err := flags.task(cmd, cmd.Flags().Args())
		must.Succeed(t, err)
		equal(t, handle.TaskID, id)
	}
}

func TestTimeoutAndKeepLeaveTheTaskRunning(t *testing.T) {
	sh, n := asAlice(t)
	p := sh.start("call", n.url, "hold", "--keep")
	id := strings.TrimPrefix(p.log.await(t, "\n"), "task ")
	must.Succeed(t, p.Process.Signal(os.Interrupt))
	line := p.exits(exitInterrupted).resumeCommand()
	again := sh.runPasted(exitTimedOut, line+" --timeout 0.2").says("timed out after 200ms").resumeCommand()
	equal(t, again, line)
	equal(t, sh.json("show", n.url, id).Get("status").Str, "working")
}

func TestALostServerIsReported(t *testing.T) {
	t.Parallel()
	for _, version := range clientrig.Versions {
		for _, path := range []string{"/mcp", "/sse"} {
			t.Run(version+path, func(t *testing.T) {
				sh, n := asAlice(t)
				p := sh.start("call", n.web.URL+path, "hold", "--protocol", version, fmt.Sprint("--sse=", path == "/sse"))
				id := strings.TrimPrefix(p.log.await(t, "\n"), "task ")
				p.log.await(t, "25%")
				lose := func() {
					n.down.Store(true)
					n.web.CloseClientConnections()
					p.log.await(t, "Lost the server")
				}
				lose()
				n.down.Store(false)
				p.log.await(t, "The server is back.")

				lose()
				must.Succeed(t, p.Process.Signal(os.Interrupt))
				line := p.resumeCommand()
				must.Succeed(t, p.Process.Kill()) // as a second Ctrl-C would
				_ = p.Wait()

				n.down.Store(false)
				sh.run(exitOK, "cancel", n.web.URL+path, id)
				sh.runPasted(exitTaskFailed, line).says("cancelled")
			})
		}
	}
}
