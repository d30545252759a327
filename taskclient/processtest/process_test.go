// Package processtest_test runs taskclient against real server processes on SQLite.
package processtest_test

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/internal/testkit/clientrig"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
	"github.com/mcptasks/mcptasks/taskclient"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func eachVersion(t *testing.T, test func(t *testing.T, ctx context.Context, version string)) {
	testrig.TestServer(t) // build it before the test's time starts
	clientrig.EachVersion(t, test)
}

// A server is a process that can be started again with the same database.
type server struct {
	t       *testing.T
	db      string
	process atomic.Pointer[testrig.Process]
}

func startServer(t *testing.T) *server {
	s := &server{t: t, db: filepath.Join(t.TempDir(), "tasks.db")}
	s.start()
	return s
}

func (s *server) start() {
	s.process.Store(testrig.StartServer(s.t, "-anonymous", "-lease", "2s", "-db", s.db))
}

func (s *server) restart() {
	s.process.Swap(nil).Kill()
	s.start()
}

// transport keeps one URL, and dials whichever process is up. A new process cannot count on the
// port of the last, which any other test may have taken.
func (s *server) transport() mcp.Transport {
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		process := s.process.Load()
		if process == nil {
			return nil, syscall.ECONNREFUSED
		}
		address, err := url.Parse(process.URL)
		if err != nil {
			return nil, err
		}
		return new(net.Dialer).DialContext(ctx, network, address.Host)
	}
	return &mcp.StreamableClientTransport{Endpoint: s.process.Load().URL, HTTPClient: &http.Client{Transport: &http.Transport{DialContext: dial}}}
}

func stdio(t *testing.T, db string) mcp.Transport {
	cmd := exec.Command(testrig.TestServer(t), "-stdio", "-db", db)
	cmd.Stderr = t.Output()
	return &mcp.CommandTransport{Command: cmd}
}

func connect(t *testing.T, ctx context.Context, version string, transport mcp.Transport, elicit func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error)) *taskclient.Session {
	t.Helper()
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, &mcp.ClientOptions{ElicitationHandler: elicit})
	session, err := taskclient.Connect(ctx, client, transport, &taskclient.Options{Session: &mcp.ClientSessionOptions{ProtocolVersion: version}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	if !session.SupportsTasks() {
		t.Fatal("the server offers no tasks")
	}
	return session
}

func TestCallSurvivesARestartDuringItsQuestion(t *testing.T) {
	eachVersion(t, func(t *testing.T, ctx context.Context, version string) {
		server := startServer(t)
		asked, restarted := make(chan struct{}, 10), make(chan struct{})
		session := connect(t, ctx, version, server.transport(), func(ctx context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			asked <- struct{}{}
			select {
			case <-restarted:
			case <-ctx.Done():
			}
			return clientrig.Accept(ctx, req)
		})
		var (
			res  *mcp.CallToolResult
			err  error
			done = make(chan struct{})
		)
		go func() {
			defer close(done)
			res, err = session.CallTool(ctx, &mcp.CallToolParams{Name: "ask_parked"})
		}()
		select {
		case <-asked:
		case <-done:
			t.Fatalf("the call ended before its question: %v", err)
		}
		server.restart()
		close(restarted)
		<-done
		if got := clientrig.Text(res); !strings.HasPrefix(got, "answer=yes") {
			t.Errorf("got %q, %v", got, err)
		}
	})
}

func TestNextCallWorksAfterARestart(t *testing.T) {
	eachVersion(t, func(t *testing.T, ctx context.Context, version string) {
		server := startServer(t)
		session := connect(t, ctx, version, server.transport(), clientrig.Accept)
		for range 2 {
			res, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "ask_blocking"})
			if got := clientrig.Text(res); !strings.HasPrefix(got, "answer=yes") {
				t.Errorf("got %q, %v", got, err)
			}
			server.restart()
		}
	})
}

// Each session has a server process of its own, so only the handle and the
// database connect the two.
func TestSavedHandleResumesOverStdio(t *testing.T) {
	eachVersion(t, func(t *testing.T, ctx context.Context, version string) {
		db, log := filepath.Join(t.TempDir(), "tasks.db"), filepath.Join(t.TempDir(), "log")
		first := connect(t, ctx, version, stdio(t, db), nil)
		task, err := first.Start(ctx, &mcp.CallToolParams{Name: "mark", Arguments: map[string]any{"file": log, "seconds": 0.2}})
		if err != nil {
			t.Fatal(err)
		}
		saved, err := json.Marshal(task.Handle)
		if err != nil {
			t.Fatal(err)
		}

		var handle taskclient.Handle
		if err := json.Unmarshal(saved, &handle); err != nil || handle != task.Handle {
			t.Fatalf("%s decodes as %+v, %v", saved, handle, err)
		}
		if res, err := connect(t, ctx, version, stdio(t, db), nil).Wait(ctx, handle, nil); err != nil || res.IsError {
			t.Fatalf("got %+v, %v", res, err)
		}
		if lines, _ := os.ReadFile(log); string(lines) != "start\nend\n" {
			t.Errorf("the tool logged %q, want one run", lines)
		}
	})
}

func TestDeadChildGivesTheHandle(t *testing.T) {
	eachVersion(t, func(t *testing.T, ctx context.Context, version string) {
		db := filepath.Join(t.TempDir(), "tasks.db")
		child := stdio(t, db).(*mcp.CommandTransport)
		session := connect(t, ctx, version, child, func(ctx context.Context, _ *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			_ = child.Command.Process.Kill()
			<-ctx.Done()
			return nil, ctx.Err()
		})
		_, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "ask_parked"})
		e, ok := errors.AsType[*taskclient.Error](err)
		if !ok || !errors.Is(err, mcp.ErrConnectionClosed) {
			t.Fatalf("got %v, want ErrConnectionClosed with a handle", err)
		}
		res, err := connect(t, ctx, version, stdio(t, db), clientrig.Accept).Wait(ctx, e.Handle, nil)
		if got := clientrig.Text(res); !strings.HasPrefix(got, "answer=yes") {
			t.Errorf("got %q, %v", got, err)
		}
	})
}
