package main

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/text/encoding/unicode"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
)

const testServerPackage = "github.com/mcptasks/mcptasks/internal/testserver"

func writeFile(t *testing.T, path, content string) string {
	t.Helper()
	must.Succeed(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestACommandAsTheServer(t *testing.T) {
	t.Parallel()
	sh, server := shell{t: t, dir: t.TempDir()}, testenv.Build(t, testServerPackage)
	sh.run(exitOK, "tools", "--", server, "-stdio").prints("greet")
	sh.run(exitOK, "call", "greet", `{"name":"Ada"}`, "--", server, "-stdio").printsOnly("Hello, Ada!\n")
	sh.run(exitFailure, "tools", "--", "no-such-program").says("no-such-program", "installed")
	sh.with("MINE=passed", envKeys+"=withheld", "TEXT="+hostile).
		run(exitFailure, "tools", "--", "sh", "-c", `printf '%s' "$MINE$MCPTASKS_KEYS.$TEXT" >&2; exit 7`).
		says(`server: passed.A\u001b[2J`, "server: forged\n", "exit status 7")

	// The question is in the file, so it outlives the child.
	durable := []string{"--", server, "-stdio", "-db", "my tasks.db"}
	line := sh.run(exitUnanswered, append([]string{"call", "ask_parked"}, durable...)...).says("only if the server stores it").resumeCommand()
	id := sh.run(exitOK, append([]string{"list", "--status", "unfinished"}, durable...)...).out.String()
	id = strings.Fields(strings.Split(id, "\n")[1])[0]
	sh.run(exitOK, append([]string{"show", id}, durable...)...).prints("input_required", "Question")
	sh.piping("42\n").runPasted(exitOK, line).prints("answer=42")

	line = sh.run(exitOK, append([]string{"call", "--detach", "big", `{"bytes":3}`}, durable...)...).says("stops with this command").resumeCommand()
	if out := sh.runPasted(exitOK, line).out.String(); len(out) != 4 {
		t.Errorf("got %q, want 3 bytes on a line", out)
	}
	sh.run(exitOK, "call", "--detach", "status", `{"message":"m","seconds":0}`, "--", server, "-stdio").says("can be no handle").printsOnly("done\n")
}

func TestAnSSEAddress(t *testing.T) {
	sh, n := asAlice(t)
	address := n.web.URL + "/sse"
	sh.run(exitOK, "tools", address).prints("ask_many")
	line := sh.run(exitUnanswered, "call", "--sse", address, "ask", nameForm.String()).resumeCommand()
	sh.piping("Ada\n").runPasted(exitOK, line).prints("Ada")
	sh.run(exitFailure, "tools", "--sse", n.url)
}

func TestAServerFromAConfigurationFile(t *testing.T) {
	sh, n := asAlice(t)
	type object = map[string]any
	config, err := json.Marshal(object{"mcpServers": object{
		"web":   object{"url": n.url, "headers": object{"authorization": "Bearer bob"}, "disabledTools": []string{"hold"}},
		"bare":  object{"url": n.url},
		"local": object{"command": testenv.Build(t, testServerPackage), "args": []string{"-stdio"}},
		"off":   object{"url": n.url, "disabled": true},
	}})
	must.Succeed(t, err)
	sh.dir = t.TempDir()
	writeFile(t, filepath.Join(sh.dir, "mcp.json"), string(config))
	on := func(want exitCode, server string, args ...string) *process {
		t.Helper()
		return sh.run(want, append(args, "--config", "mcp.json", "--server", server)...)
	}
	on(exitOK, "local", "call", "greet", `{"name":"Ada"}`).printsOnly("Hello, Ada!\n")
	on(exitOK, "web", "tools").prints("say").hides("hold")
	on(exitFailure, "web", "call", "hold").says("switches off")
	on(exitFailure, "bare", "tools").says("401") // the variable's token is not for it
	on(exitUsage, "off", "tools").says("bare, local, web")
	on(exitUsage, "", "tools").says("several servers", "bare local web")

	id := strings.TrimSpace(on(exitOK, "web", "call", "--detach", "say", `{"text":"hi"}`).out.String())
	on(exitOK, "web", "wait", id).printsOnly("hi\n")
	on(exitNotFound, "web", "wait", id, "-H", "Authorization: Bearer alice")

	line := on(exitUnanswered, "web", "call", "ask", nameForm.String()).hides("bob").resumeCommand()
	shell{t: t, input: "Ada\n"}.runPasted(exitOK, line).prints("Ada") // from another directory
}

func TestArgumentsFromAFileOrAPipe(t *testing.T) {
	sh, n := asAlice(t)
	sh.dir = t.TempDir()
	const arguments = "{\r\n \"text\": \"é\"\r\n}\r\n"
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(arguments) // as PowerShell writes it
	must.Succeed(t, err)
	for _, content := range []string{arguments, "\ufeff" + arguments, wide, "// c\n{\"text\": \"é\",} // c"} {
		writeFile(t, filepath.Join(sh.dir, "a.json"), content)
		sh.run(exitOK, "call", n.url, "direct", "@a.json").printsOnly("é\n")
		sh.piping(content).run(exitOK, "call", n.url, "direct", "-").printsOnly("é\n")
	}
	sh.piping("{\"text\": \"\xe9\"}").run(exitUsage, "call", n.url, "direct", "-").says("not UTF-8")
	sh.piping("{\n\"text\": \"a\",\nb}").run(exitUsage, "call", n.url, "direct", "-").says("standard input", "line 3")
	sh.piping("{}\n{}").run(exitUsage, "call", n.url, "direct", "-").says("line 2")
	sh.piping(strings.Repeat("[", 1<<20)).run(exitUsage, "call", n.url, "direct", "-").says("strict JSON")
	sh.run(exitFailure, "call", n.url, "direct", "@absent.json").says("absent.json")
	sh.piping(strings.Repeat(" ", maxArguments+1)).run(exitFailure, "call", n.url, "direct", "-").says("larger than 64 MiB")
	sh.run(exitOK, "call", "--", n.url, "direct", arguments).printsOnly("é\n")
}

func TestShowCancelAndListOnAServer(t *testing.T) {
	sh, n := asAlice(t)
	detach := func(tool, arguments string) string {
		return sh.json("call", "--detach", n.url, tool, arguments).Get("handle").Str
	}
	done, asking := detach("say", `{"text":"private"}`), detach("ask", script{Text: hostile, Schema: nameForm.Schema}.String())
	sh.run(exitOK, "wait", done)
	sh.run(exitUnanswered, "wait", asking)

	sh.run(exitOK, "show", asking).prints("input_required", `q1: A\u001b[2J`).hides("\nforged")
	sh.run(exitOK, "show", done).prints("completed").hides("private")
	sh.run(exitOK, "show", done, "--json").hides("private")
	equal(t, sh.json("show", done, "--payloads").Get("result.content.0.text").Str, "private")
	sh.run(exitNotFound, "show", done, "--token", "bob")

	equal(t, sh.json("list", n.url).Get("tasks.#").Raw, "2")
	equal(t, sh.json("list", n.url, "--status", "unfinished").Get("tasks.#.handle|@ugly").Raw, `["`+asking+`"]`)
	sh.run(exitOK, "list", n.url, "--limit", "1").says("There are more")
	sh.run(exitOK, "list", n.url, "--token", "bob").prints("No tasks")
	sh.run(exitFailure, "list", n.url, "--protocol", "2026-07-28").says("offers no list")

	sh.run(exitNotFound, "cancel", asking, "--token", "bob")
	sh.run(exitFailure, "cancel", done).says("it has completed")
	sh.run(exitOK, "cancel", asking).prints("is cancelled")
	sh.run(exitTaskFailed, "wait", asking)

	// With a database, a handle still means its row, unless the server is named apart.
	withDatabase := sh.with(envDB + "=" + filepath.Join(t.TempDir(), "absent.db"))
	withDatabase.run(exitFailure, "show", done).says("absent.db")
	withDatabase.run(exitOK, "show", done, "--server", n.url).prints("completed")
}

func TestListOnAServerWithoutTasks(t *testing.T) {
	t.Parallel()
	server := mcp.NewServer(&mcp.Implementation{Name: "plain"}, nil)
	address := clientrig.Serve(t, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	shell{t: t}.run(exitFailure, "list", address).says("offers no list")
	shell{t: t}.run(exitNotFound, "wait", address+"#id").hides("Resume")
}
