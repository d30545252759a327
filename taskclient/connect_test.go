package taskclient_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	shim "github.com/mcptasks/mcptasks/internal/sdkshim/client"
	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

const childFlag = "-older-child"

// runOlderChild prints a banner, and exits unless its first message is initialize.
func runOlderChild() {
	fmt.Print("Weather server 1.0\nLoading... ")
	in := bufio.NewReader(os.Stdin)
	first, _ := in.ReadString('\n')
	if !strings.Contains(first, `"initialize"`) {
		os.Exit(1)
	}
	_ = plainServer().Run(context.Background(), &mcp.IOTransport{Reader: io.NopCloser(io.MultiReader(strings.NewReader(first), in)), Writer: os.Stdout})
}

func plainServer() *mcp.Server {
	server := mcp.NewServer(&mcp.Implementation{Name: "plain"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "plain"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		return clientrig.Result("done"), nil, nil
	})
	return server
}

func wantLogged(t *testing.T, log *testlog.Buffer, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !log.Has(text) {
			t.Errorf("the log lacks %s:\n%s", text, log)
		}
	}
}

func wantProtocol(t *testing.T, session *taskclient.Session, want string) {
	t.Helper()
	if got := session.InitializeResult().ProtocolVersion; got != want {
		t.Errorf("the protocol is %s, want %s", got, want)
	}
}

func TestOlderChildWithABanner(t *testing.T) {
	t.Parallel()
	var log testlog.Buffer
	cmd := exec.Command(os.Args[0], childFlag)
	session := connect(t, newClient(nil), &mcp.CommandTransport{Command: cmd, TerminateDuration: testrig.Patience}, &taskclient.Options{Logger: log.Logger()})
	wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("plain")))
	wantLogged(t, &log, "Weather server 1.0", "Loading...")
	if err := session.Close(); err != nil || !cmd.ProcessState.Success() {
		t.Errorf("Close gave %v, and the command's state is %v; want the second process, ended cleanly", err, cmd.ProcessState)
	}
}

func TestServerThatIgnoresDiscover(t *testing.T) {
	t.Parallel()
	test := func(t *testing.T, transport func(*script) mcp.Transport) {
		s := legacy(t, steps{"server/discover": {hang}})
		wantText(t, "done")(connect(t, newClient(nil), transport(s), nil).CallTool(clientrig.Context(t), tool("job")))
		s.wantCount("initialize", 1)
	}
	synctest.Test(t, func(t *testing.T) { test(t, (*script).inMemory) })
	test(t, (*script).overHTTP)
}

func TestSlowServerKeepsTheNewerProtocol(t *testing.T) {
	t.Parallel()
	for name, defaults := range generations { // with and without initialize
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := extension(t, steps{"initialize": defaults(t, nil).steps["initialize"]})
				var ready atomic.Pointer[time.Time]
				s.before = func() { time.Sleep(time.Until(*ready.Load())) }
				slowToStart := shim.TransportFunc(func(context.Context) (mcp.Transport, error) {
					ready.Store(new(time.Now().Add(20 * time.Second)))
					return s.inMemory(), nil
				})
				wantProtocol(t, connect(t, newClient(nil), slowToStart, nil), wire.ExtensionVersion)
				s.wantCount("server/discover", 2)
			})
		})
	}
}

func TestAddressThatSpeaksSSE(t *testing.T) {
	t.Parallel()
	sse := mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return plainServer() }, nil)
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	for name, post := range map[string]http.HandlerFunc{
		"400": sse.ServeHTTP, "404": status(http.StatusNotFound), "405": status(http.StatusMethodNotAllowed),
		"streams to any method": func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			r.Method = http.MethodGet
			sse.ServeHTTP(w, r)
		},
	} {
		t.Run(name, func(t *testing.T) {
			url := clientrig.Serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPost && r.URL.RawQuery == "" {
					post(w, r)
				} else {
					sse.ServeHTTP(w, r)
				}
			}))
			session := connect(t, newClient(nil), &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: ownTransport}}, nil)
			wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("plain")))
		})
	}
}

func TestWhichProtocolIsChosen(t *testing.T) {
	t.Parallel()
	discover := func(capabilities string) []step {
		return []step{say(`{"supportedVersions":["2026-07-28","2025-11-25"],"capabilities":{` + capabilities + `}}`)}
	}
	const older, newer = `"tasks":{"requests":{"tools":{"call":{}}}}`, `"extensions":{"` + wire.Extension + `":{}}`
	for name, c := range map[string]struct {
		discover           []step
		pin, want, failure string
	}{
		"no tasks":                 {discover(""), "", wire.ExtensionVersion, ""},
		"only older tasks":         {discover(older), "", wire.LegacyVersion, ""},
		"both":                     {discover(older + "," + newer), "", wire.ExtensionVersion, ""},
		"pinned to the newer":      {discover(older), wire.ExtensionVersion, wire.ExtensionVersion, ""},
		"pinned to the older":      {discover(newer), wire.LegacyVersion, wire.LegacyVersion, ""},
		"pinned, and refused":      {nil, wire.ExtensionVersion, "", "pinned to 2026-07-28"},
		"pinned, and given others": {nil, "2025-06-18", "", "the server chose 2025-11-25"},
	} {
		t.Run(name, func(t *testing.T) {
			s := legacy(t, steps{"server/discover": c.discover})
			session, err := taskclient.Connect(clientrig.Context(t), newClient(nil), s.overHTTP(), &taskclient.Options{Protocol: c.pin})
			if c.failure != "" {
				must.FailWith(t, err, c.failure)
				return
			}
			must.Succeed(t, err)
			defer session.Close()
			wantProtocol(t, session, c.want)
		})
	}
}

func TestMessageLogShowsTheWire(t *testing.T) {
	t.Parallel()
	for _, transport := range []func(*script) mcp.Transport{(*script).overHTTP, (*script).overPipes} {
		var log testlog.Buffer
		session := connect(t, newClient(nil), transport(legacy(t, nil)), &taskclient.Options{MessageLog: log.Logger()})
		wantText(t, "done")(session.CallTool(clientrig.Context(t), tool("job")))
		wantLogged(t, &log, "msg=sent", "msg=received", `\"initialize\"`, `\"task\":{},`, `{\"task\":{\"taskId\":\"t1\"`, `\"text\":\"done\"`)
	}
}
