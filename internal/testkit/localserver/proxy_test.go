package localserver_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
)

// A client sends Redis inline commands, and never retries.
type client struct {
	t    *testing.T
	conn net.Conn
}

func dial(t *testing.T, proxy *localserver.Proxy) client {
	conn, err := net.Dial("tcp", proxy.Addr)
	must.Succeed(t, err)
	t.Cleanup(func() { conn.Close() })
	return client{t, conn}
}

const silence, dropped = "silence", "dropped"

func (c client) expect(command, want string) {
	c.t.Helper()
	wait := time.Minute
	if want == silence {
		wait = 100 * time.Millisecond
	}
	must.Succeed(c.t, c.conn.SetReadDeadline(time.Now().Add(wait)))
	fmt.Fprintf(c.conn, "%s\r\n", command)
	got, err := bufio.NewReader(c.conn).ReadString('\n')
	if errors.Is(err, os.ErrDeadlineExceeded) {
		got = silence
	} else if err != nil {
		got = dropped
	}
	if got = strings.TrimSpace(got); got != want {
		c.t.Fatalf("%s: got %s, want %s", command, got, want)
	}
}

func TestProxy(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, *localserver.Proxy, client){
		"Cut": func(t *testing.T, p *localserver.Proxy, old client) {
			p.Cut()
			old.expect("INCR n", dropped)
			dial(t, p).expect("INCR n", dropped)
			p.Restore()
			dial(t, p).expect("INCR n", ":2")
		},
		"Blackhole": func(t *testing.T, p *localserver.Proxy, old client) {
			p.Blackhole()
			old.expect("INCR n", silence)
			dial(t, p).expect("PING", silence)
			p.Restore()
			old.expect("INCR n", dropped)
			dial(t, p).expect("INCR n", ":2")
		},
		"Strand": func(t *testing.T, p *localserver.Proxy, old client) {
			p.Strand()
			old.expect("INCR n", silence)
			dial(t, p).expect("INCR n", ":2")
		},
		"SetLatency": func(t *testing.T, p *localserver.Proxy, old client) {
			p.SetLatency(50 * time.Millisecond)
			start := time.Now()
			old.expect("INCR n", ":2")
			if took := time.Since(start); took < 100*time.Millisecond {
				t.Errorf("a round trip took %v", took)
			}
		},
		"LoseReplies": func(t *testing.T, p *localserver.Proxy, old client) {
			p.LoseReplies(2, func(request []byte) bool { return bytes.HasPrefix(request, []byte("INCR")) })
			old.expect("PING", "+PONG")
			old.expect("INCR n", dropped)
			dial(t, p).expect("INCR n", dropped)
			dial(t, p).expect("INCR n", ":4")
			if n := p.LostReplies(); n != 2 {
				t.Errorf("counted %d lost replies", n)
			}
		},
		"Stop": func(_ *testing.T, p *localserver.Proxy, old client) {
			p.Stop()
			old.expect("PING", dropped)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := testenv.Proxy(t, testenv.OwnRedis(t).Addr)
			old := dial(t, proxy)
			old.expect("INCR n", ":1")
			test(t, proxy, old)
		})
	}
}
