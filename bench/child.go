package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	_ "net/http/pprof" // for profiling a server under load
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"syscall"
)

// childVariable holds a childSpec, and makes this program that server. The proxy would not
// pass on a name that starts with MCPTASKS_.
const childVariable = "BENCH_CHILD"

type childSpec struct {
	Server           string // a key of servers
	Database         database
	Bus              string // a Redis URL, or "postgres"
	Encrypts, Events bool   // only ours
	Stdio            bool   // only ours
	Defaults         bool   // only ours: no HTTP options, so that it answers in event streams
}

// A child is a server in a process of its own.
type child struct {
	addr    string
	process *os.Process
}

func childCommand(spec childSpec) (*exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(spec)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), childVariable+"="+string(encoded)), os.Stderr
	return cmd, nil
}

func (l *lab) startChild(spec childSpec) (*child, error) {
	cmd, err := childCommand(spec)
	if err != nil {
		return nil, err
	}
	lifeline, err := cmd.StdinPipe()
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
	l.later(func() { _ = lifeline.Close(); _ = cmd.Wait() })
	addr, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		return nil, fmt.Errorf("the %s server did not start: %w", spec.Server, err)
	}
	return &child{strings.TrimSpace(addr), cmd.Process}, nil
}

// serveAsChild serves until its parent closes standard input.
func serveAsChild(encoded string) error {
	var spec childSpec
	if err := json.Unmarshal([]byte(encoded), &spec); err != nil {
		return err
	}
	handler, err := servers[spec.Server](spec)
	if err != nil || spec.Stdio {
		return err
	}
	http.Handle("/mcp", requireToken(handler))
	http.HandleFunc("/cpu", reportCPU)
	http.HandleFunc("/peak", reportPeak)
	http.HandleFunc("/memory", reportMemory)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	go http.Serve(listener, nil) //nolint:errcheck // the parent notices
	fmt.Println(listener.Addr())
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func reportCPU(w http.ResponseWriter, _ *http.Request) {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	fmt.Fprintln(w, (usage.Utime.Nano()+usage.Stime.Nano())/1000)
}

// reportPeak gives the most that Go has had mapped, which it never unmaps.
func reportPeak(w http.ResponseWriter, _ *http.Request) {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	fmt.Fprintln(w, stats.Sys>>20)
}

// reportMemory gives what Go holds from the system after a collection: heap, stacks and its
// own tables, but not what SQLite allocates in C. It collects several times, as each halves
// an idle goroutine's stack.
func reportMemory(w http.ResponseWriter, _ *http.Request) {
	runtime.GC()
	runtime.GC()
	debug.FreeOSMemory()
	samples := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	fmt.Fprintln(w, float64(samples[0].Value.Uint64()-samples[1].Value.Uint64())/(1<<20))
}

// gauge reads "cpu", in microseconds used so far, or "memory" or "peak", in MiB.
func (c *child) gauge(name string) (value float64, _ error) {
	resp, err := http.Get("http://" + c.addr + "/" + name)
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	_, err = fmt.Fscan(resp.Body, &value)
	return value, err
}
