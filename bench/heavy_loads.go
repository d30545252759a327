package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/chans"
	"github.com/mcptasks/mcptasks/taskserver"
)

const (
	callBytes   = 4<<20 - 1<<10 // just within the default limit
	resultBytes = 15 << 20
)

// All calls of "large" share one text, so that what is measured is the node's and not the tool's.
var largeText = sync.OnceValue(func() string { return strings.Repeat("x", resultBytes) })

func addHeavyTools(tasks *taskserver.Runtime, server *mcp.Server) {
	taskserver.AddRawTool(tasks, server, &mcp.Tool{Name: "large", InputSchema: anyObject},
		func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return textResult(largeText()), nil
		}, nil)
}

// A heavyUser has a connection for each request, and no copy of what it sends or receives.
type heavyUser struct {
	node            *child
	results         []string
	served, refused atomic.Int64
}

// heavyClient has small send buffers. Otherwise thousands of waiting requests would use up
// the kernel's memory for TCP, which a client on another machine would not share with the node.
var heavyClient = &http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, network, addr string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return conn, conn.(*net.TCPConn).SetWriteBuffer(128 << 10)
}}}

// open sends a request whose parameters are the fields, joined. It asks again when told to.
func (u *heavyUser) open(ctx context.Context, method, name string, fields ...string) (*http.Response, error) {
	pieces := append(append([]string{`{"jsonrpc":"2.0","id":1,"method":"` + method + `","params":{`}, fields...), extensionMeta+"}}")
	for {
		var readers []io.Reader
		var length int64
		for _, piece := range pieces {
			readers, length = append(readers, strings.NewReader(piece)), length+int64(len(piece))
		}
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+u.node.addr+"/mcp", io.MultiReader(readers...))
		if err != nil {
			return nil, err
		}
		req.ContentLength, req.Header = length, http.Header{
			"Authorization": {"Bearer heavy"}, "Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
			"Mcp-Protocol-Version": {"2026-07-28"}, "Mcp-Method": {method}, "Mcp-Name": {name},
		}
		resp, err := heavyClient.Do(req)
		if err != nil || resp.StatusCode != http.StatusTooManyRequests {
			return resp, err
		}
		_ = resp.Body.Close()
		u.refused.Add(1)
		pause, err := time.ParseDuration(resp.Header.Get("Retry-After") + "s")
		if err != nil {
			return nil, err
		}
		chans.Sleep(ctx, pause)
	}
}

func (u *heavyUser) start(ctx context.Context, tool, text string) (id string, _ error) {
	resp, err := u.open(ctx, "tools/call", tool, `"name":"`+tool+`","arguments":{"text":"`, text, `"}`)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if id = gjson.GetBytes(reply, "result.taskId").Str; id == "" && err == nil {
		err = fmt.Errorf("no task: %.300s", reply)
	}
	return id, err
}

// listen returns once each of the tasks has sent a large result.
func (u *heavyUser) listen(ctx context.Context, ids []string) error {
	resp, err := u.open(ctx, "subscriptions/listen", "", `"notifications":{"taskIds":["`+strings.Join(ids, `","`)+`"]}`)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	for in, left, length := bufio.NewReaderSize(resp.Body, 64<<10), len(ids), 0; left > 0; {
		piece, err := in.ReadSlice('\n')
		if length += len(piece); errors.Is(err, bufio.ErrBufferFull) {
			continue
		} else if err != nil {
			return err
		}
		if length > resultBytes {
			left--
			u.served.Add(1)
		}
		length = 0
	}
	return nil
}

func (u *heavyUser) makeResults(ctx context.Context, n, atOnce int) ([]string, error) {
	ids := make([]string, n)
	return ids, repeat(n, atOnce, func(_ context.Context, i int) (err error) {
		if ids[i], err = u.start(ctx, "large", ""); err != nil {
			return err
		}
		return u.listen(ctx, ids[i:i+1])
	})
}

func sendLargeCalls(ctx context.Context, u *heavyUser, scale int) error {
	text := largeText()[:callBytes]
	return repeat(200*scale, 200*scale, func(context.Context, int) error {
		_, err := u.start(ctx, "work", text)
		if err == nil {
			u.served.Add(1)
		}
		return err
	})
}

func listenToResults(ctx context.Context, u *heavyUser, scale int) error {
	return repeat(scale, scale, func(context.Context, int) error { return u.listen(ctx, u.results) })
}

func returnLargeResults(ctx context.Context, u *heavyUser, scale int) error {
	_, err := u.makeResults(ctx, 40*scale, 40*scale)
	return err
}

// stallReaders counts a reply as served once its header has come.
func stallReaders(ctx context.Context, u *heavyUser, scale int) error {
	return repeat(40*scale, 40*scale, func(context.Context, int) error {
		resp, err := u.open(ctx, "tasks/get", u.results[0], `"taskId":"`+u.results[0]+`"`)
		if err != nil {
			return err
		}
		u.served.Add(1)
		<-ctx.Done()
		return resp.Body.Close()
	})
}
