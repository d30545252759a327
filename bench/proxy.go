package main

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// upstreamServer is a server on stdio with no tasks, whose one tool returns as many bytes as it is asked for.
func upstreamServer(childSpec) (http.Handler, error) {
	server := mcp.NewServer(implementation, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "text"}, func(_ context.Context, _ *mcp.CallToolRequest, in textSize) (*mcp.CallToolResult, any, error) {
		return textResult(strings.Repeat("x", in.Bytes)), nil, nil
	})
	return nil, server.Run(context.Background(), &mcp.StdioTransport{})
}

type textSize struct {
	Bytes int `json:"bytes"`
}

// proxySuite has a host with no tasks use one server, directly and through the built command.
func proxySuite(l *lab) (rows []row, _ error) {
	program := filepath.Join(l.dir, "bin", "mcptasks")
	build := exec.Command("go", "build", "-o", program, "./cmd/mcptasks")
	build.Dir = ".."
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the command, which needs bench/ as the working directory: %w\n%s", err, output)
	}
	// open connects as a host would. With a data folder, it does so through the proxy.
	open := func(data string) (*mcp.ClientSession, error) {
		cmd, err := childCommand(childSpec{Server: "upstream", Stdio: true})
		if err != nil {
			return nil, err
		}
		if data != "" {
			cmd.Args, cmd.Path = []string{program, "proxy", "--", cmd.Path}, program
			cmd.Env = append(cmd.Env, "MCPTASKS_DB=", "XDG_DATA_HOME="+data)
		}
		ctx := context.Background()
		session, err := mcp.NewClient(implementation, nil).Connect(ctx, &mcp.CommandTransport{Command: cmd}, &mcp.ClientSessionOptions{ProtocolVersion: "2025-11-25"})
		if err == nil {
			_, err = session.ListTools(ctx, nil)
		}
		return session, err
	}

	direct, err := open("")
	if err != nil {
		return nil, err
	}
	defer direct.Close()
	proxied, err := open(l.dir)
	if err != nil {
		return nil, err
	}
	defer proxied.Close()
	for _, result := range []struct {
		name  string
		bytes int
	}{{"10 B", 10}, {"4 KiB", 4 << 10}, {"1 MiB", 1 << 20}} {
		ours, theirs := callTime("through the proxy", proxied, result.bytes), callTime("no proxy", direct, result.bytes)
		if err := interleave(ours, theirs); err != nil {
			return rows, err
		}
		work := "Proxy: a quick call with a result of " + result.name
		whole := row{work: work, ours: &ours.series, theirs: &theirs.series, lowerWins: true}
		if result.bytes < 1<<20 {
			rows = append(rows, whole, added(work, ours, theirs, 1000))
		} else { // the proxy reads and writes it once more, as each end does once
			whole.must, whole.goal = 3, 2
			rows = append(rows, whole)
		}
	}

	files := 0
	theirs := readyTime("no proxy", func() (*mcp.ClientSession, error) { return open("") })
	opening := readyTime("opening its file", func() (*mcp.ClientSession, error) { return open(l.dir) })
	creating := readyTime("creating its file", func() (*mcp.ClientSession, error) {
		files++
		return open(filepath.Join(l.dir, strconv.Itoa(files)))
	})
	if err := interleave(theirs, opening, creating); err != nil {
		return rows, err
	}
	for _, ours := range []*contender{opening, creating} {
		rows = append(rows, added("Proxy: from its start to a list of tools, "+ours.name, ours, theirs, 100))
	}
	return rows, nil
}

// added is the row for how much longer ours took than theirs in each round, which must be within the allowance.
func added(work string, ours, theirs *contender, allowance float64) row {
	more := &series{unit: ours.unit}
	for i, value := range ours.values {
		more.add(value - theirs.values[i])
	}
	return row{work: work + ", time added", ours: more, theirs: &series{"the allowance", ours.unit, []float64{allowance}}, must: 1, lowerWins: true}
}

// medianTime is a contender that repeats do for a round, and gives the median of its times.
func medianTime(name, unit string, per time.Duration, do func() (time.Duration, error)) *contender {
	return contend(name, unit, func() (float64, error) {
		var times []float64
		_, _, err := drive(1, func(context.Context, int) error {
			took, err := do()
			times = append(times, float64(took)/float64(per))
			return err
		})
		return median(times), err
	})
}

func callTime(name string, session *mcp.ClientSession, bytes int) *contender {
	return medianTime(name, " µs", time.Microsecond, func() (time.Duration, error) {
		start := time.Now()
		res, err := session.CallTool(context.Background(), &mcp.CallToolParams{Name: "text", Arguments: textSize{bytes}})
		if err == nil && (res.IsError || len(res.Content) != 1 || len(res.Content[0].(*mcp.TextContent).Text) != bytes) {
			err = fmt.Errorf("the result is not %d bytes of text", bytes)
		}
		return time.Since(start), err
	})
}

func readyTime(name string, open func() (*mcp.ClientSession, error)) *contender {
	return medianTime(name, " ms", time.Millisecond, func() (time.Duration, error) {
		start := time.Now()
		session, err := open()
		if err != nil {
			return 0, err
		}
		took := time.Since(start)
		return took, session.Close()
	})
}
