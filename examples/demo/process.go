package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
)

// A serverProcess is this program, run again as the server.
type serverProcess struct {
	url string
	cmd *exec.Cmd
}

// startServer returns once the server is listening.
func startServer(ctx context.Context, config serverConfig) (*serverProcess, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self, "serve")
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}

	p := &serverProcess{cmd: cmd}
	if err = json.NewEncoder(stdin).Encode(config); err == nil {
		p.url, err = bufio.NewReader(stdout).ReadString('\n')
	}
	if err != nil {
		p.kill()
		return nil, fmt.Errorf("the server did not start: %w", err)
	}
	p.url = strings.TrimSpace(p.url)
	return p, nil
}

func (p *serverProcess) pid() int { return p.cmd.Process.Pid }

// kill ends the process at once, if it is still there, and waits for that.
func (p *serverProcess) kill() {
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
}
