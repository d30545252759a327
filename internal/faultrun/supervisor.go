package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mcptasks/mcptasks/internal/faultrun/fleet"
)

// The nodes in the first places run tools. The one in the last only accepts calls.
const (
	runningPlaces = 3
	places        = runningPlaces + 1

	acceptingPrefix = "accepter"
)

func onlyAccepts(process string) bool { return strings.HasPrefix(process, acceptingPrefix) }

// A supervisor keeps a node in each place, and notes how each came to its end.
type supervisor struct {
	config
	fleet    *fleet.Fleet
	settings nodeSettings
	log      io.Writer

	cancel    context.CancelFunc
	watchers  sync.WaitGroup
	processes atomic.Int64
	outages   sync.Map // by the name of each node that was told to end, how long its place stays empty

	mu       sync.Mutex
	crashes  []string
	poisoned []string
}

func (s *supervisor) start(ctx context.Context) error {
	ctx, s.cancel = context.WithCancel(ctx)
	var starts errgroup.Group
	for place := range places {
		starts.Go(func() error {
			err := s.startNode(ctx, place)
			if err == nil {
				s.watchers.Go(func() { s.watch(ctx, place) })
			}
			return err
		})
	}
	return starts.Wait()
}

// stop kills every node. It may be called more than once.
func (s *supervisor) stop() {
	s.cancel()
	s.watchers.Wait()
	s.fleet.Stop()
}

// watch starts a new node in a place whenever the last one exits. Exit status 1 is no crash if the
// node was told to end, since Shutdown returns an error when it cannot reach the store.
func (s *supervisor) watch(ctx context.Context, place int) {
	for {
		node := s.fleet.Node(place)
		cancelKill := context.AfterFunc(ctx, node.Kill)
		status := node.Wait()
		killed := !cancelKill()
		told, wasTold := s.outages.Load(node.Name)
		if status > 1 || !wasTold && !killed {
			s.noteExit(node.Name, status)
		}
		if outage, _ := told.(time.Duration); killed || sleep(ctx, outage) != nil {
			return
		}
		if err := s.startNode(ctx, place); err != nil {
			if ctx.Err() == nil {
				s.note(&s.crashes, err.Error())
			}
			return
		}
	}
}

// startNode keeps trying, since a node cannot start while the database is down.
func (s *supervisor) startNode(ctx context.Context, place int) error {
	ctx, cancel := context.WithTimeout(ctx, s.patience())
	defer cancel()
	env := append([]string{
		settingsVariable + "=" + encode(s.settings), "GORACE=halt_on_error=1 atexit_sleep_ms=0",
		"GOGC=400", fmt.Sprint("GOMAXPROCS=", max(1, runtime.NumCPU()/places)), // the nodes share one machine
	}, s.nodeEnv...)
	prefix := "node"
	if place >= runningPlaces {
		prefix = acceptingPrefix
	}
	return keepTrying(ctx, func() error {
		name := fmt.Sprint(prefix, s.processes.Add(1))
		err := s.fleet.Start(place, name, s.log, env...)
		if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() > 1 {
			s.noteExit(name, exit.ExitCode())
		}
		return err
	})
}

// liveNode returns the place's node, once it has one that has not exited.
func (s *supervisor) liveNode(ctx context.Context, place int) *fleet.Node {
	pollUntil(ctx, s.patience(), func() bool { return !s.fleet.Node(place).Gone() })
	return s.fleet.Node(place)
}

// end returns once the node has exited. It kills one that hangs.
func (s *supervisor) end(ctx context.Context, node *fleet.Node, signal syscall.Signal, outage time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, s.patience())
	defer cancel()
	defer context.AfterFunc(ctx, node.Kill)()
	s.outages.Store(node.Name, outage)
	_ = node.Signal(signal) // fails only if it has exited, which watch notes
	if node.Wait(); ctx.Err() != nil {
		s.note(&s.crashes, fmt.Sprintf("%s: hung after the signal %q", node.Name, signal))
	}
}

func (s *supervisor) noteExit(process string, status int) {
	if status == poisonedStatus {
		s.note(&s.poisoned, process)
	} else {
		s.note(&s.crashes, fmt.Sprintf("%s: exit status %d", process, status))
	}
}

func (s *supervisor) note(list *[]string, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*list = append(*list, text)
}
