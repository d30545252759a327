//go:build unix

package child

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"
)

// BaseEnv names the variables that programs need in order to run at all.
var BaseEnv = []string{"HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"}

// A tree is the process groups of a program and its descendants.
type tree struct {
	root   int
	groups map[int]bool
}

func startTree(cmd *exec.Cmd) (*tree, error) {
	var attr syscall.SysProcAttr
	if cmd.SysProcAttr != nil {
		attr = *cmd.SysProcAttr
	}
	attr.Setpgid, attr.Pgid = !attr.Setsid, 0 // a new session is a new group already
	endWithParent(&attr)
	cmd.SysProcAttr = &attr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &tree{root: cmd.Process.Pid, groups: map[int]bool{cmd.Process.Pid: true}}, nil
}

// findGroups adds the groups that descendants have made for themselves. It must run
// while their parents are alive, and finds them only in Linux's /proc.
func (t *tree) findGroups() {
	type process struct{ pid, group int }
	children := make(map[int][]process)
	files, _ := filepath.Glob("/proc/[0-9]*/stat") // the pattern is well formed
	for _, file := range files {
		stat, _ := os.ReadFile(file) // a process that has gone fails the scan below
		var (
			p      process
			state  string
			parent int
		)
		afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
		if _, err := fmt.Sscan(string(afterName), &state, &parent, &p.group); err == nil {
			p.pid, _ = strconv.Atoi(filepath.Base(filepath.Dir(file)))
			children[parent] = append(children[parent], p)
		}
	}
	for queue := children[t.root]; len(queue) > 0; queue = queue[1:] {
		// A descendant that leads its group made it, so the group is not someone else's.
		if p := queue[0]; p.group == p.pid {
			t.groups[p.group] = true
		}
		queue = append(queue, children[queue[0].pid]...)
		delete(children, queue[0].pid)
	}
}

func (t *tree) end(grace time.Duration) {
	t.signal(syscall.SIGTERM)
	t.await(grace)
	t.signal(syscall.SIGKILL)
	t.await(100 * time.Millisecond) // orphans count as alive until init reaps them
}

// await polls, as a process can wait only for its own children.
func (t *tree) await(limit time.Duration) {
	for deadline := time.Now().Add(limit); len(t.groups) > 0 && time.Now().Before(deadline); t.signal(0) {
		time.Sleep(5 * time.Millisecond)
	}
}

// signal sends sig to each group; 0 only checks that the group exists. It forgets the groups that
// are empty, since their IDs may be given to other programs.
func (t *tree) signal(sig syscall.Signal) {
	maps.DeleteFunc(t.groups, func(group int, _ bool) bool { return syscall.Kill(-group, sig) != nil })
}
