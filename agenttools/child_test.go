package agenttools_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/agenttools/internal/fixture"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
)

// childFlag makes the test binary act as one of the child processes in runChild, and run no tests.
const childFlag = "-play"

func childCommand(part string) *agenttools.Command {
	return &agenttools.Command{Path: os.Args[0], Args: []string{childFlag, part}, StopTimeout: 200 * time.Millisecond}
}

// detach puts a command in a process group of its own, where the system has them.
var detach = func(*exec.Cmd) {}

func runChild(part string) {
	switch part {
	case "launcher", "detaching launcher":
		cmd := exec.Command(os.Args[0], childFlag, "stubborn")
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		if part != "launcher" {
			detach(cmd)
		}
		_ = cmd.Run()
	case "stubborn":
		signal.Ignore(syscall.SIGTERM, syscall.SIGPIPE)
		serveOn(&mcp.StdioTransport{})
		time.Sleep(2 * testrig.Patience)
	case "silent":
		time.Sleep(2 * testrig.Patience)
	case "failing":
		fmt.Fprintf(os.Stderr, "%09000d\n\x1b[31mTOKEN is not set\n", 0)
		os.Exit(3)
	case "stalling":
		// It answers until a tool is called, and then reads no more.
		server := newServer(nil, "echo")
		_ = server.Run(context.Background(), &mcp.IOTransport{Reader: stallingStdin{os.Stdin}, Writer: os.Stdout})
	case "older":
		// It exits unless its first message is initialize.
		fmt.Println("Weather server 1.0")
		in := bufio.NewReader(os.Stdin)
		if first, _ := in.ReadString('\n'); strings.Contains(first, `"initialize"`) {
			serveOn(&mcp.IOTransport{Reader: io.NopCloser(io.MultiReader(strings.NewReader(first), in)), Writer: os.Stdout})
		}
	case "echo":
		_ = newServer(nil, "echo").Run(context.Background(), &mcp.StdioTransport{})
	case "server":
		fmt.Fprintln(os.Stderr, "listening")
		serveOn(&mcp.StdioTransport{})
	}
}

type stallingStdin struct{ io.ReadCloser }

func (d stallingStdin) Read(p []byte) (int, error) {
	n, err := d.ReadCloser.Read(p)
	if bytes.Contains(p[:n], []byte("tools/call")) {
		fmt.Fprintln(os.Stderr, "stalling")
		time.Sleep(2 * testrig.Patience)
	}
	return n, err
}

func serveOn(transport mcp.Transport) {
	server := newServer(nil)
	mcp.AddTool(server, &mcp.Tool{Name: "env"}, func(_ context.Context, _ *mcp.CallToolRequest, in struct{ Name string }) (*mcp.CallToolResult, any, error) {
		return fixture.Text("=" + os.Getenv(in.Name)), nil, nil
	})
	mcp.AddTool(server, &mcp.Tool{Name: "pid"}, func(context.Context, *mcp.CallToolRequest, any) (*mcp.CallToolResult, any, error) {
		return fixture.Text(fmt.Sprint(os.Getpid())), nil, nil
	})
	mcp.AddTool(server, &mcp.Tool{Name: "die"}, func(context.Context, *mcp.CallToolRequest, any) (*mcp.CallToolResult, any, error) {
		fmt.Fprintln(os.Stderr, "out of memory")
		os.Exit(4)
		return nil, nil, nil
	})
	_ = server.Run(context.Background(), transport)
}
