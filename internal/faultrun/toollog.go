package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/mcptasks/mcptasks/taskserver"
)

const toolLogSuffix = ".tools.jsonl"

// A toolLog is where one node's tools and its event hook say what they did.
type toolLog struct {
	dir  string
	file *os.File
}

func openToolLog(dir, process string) (*toolLog, error) {
	file, err := os.OpenFile(filepath.Join(dir, process+toolLogSuffix), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	return &toolLog{dir, file}, errors.Join(err, os.MkdirAll(filepath.Join(dir, "seen"), 0o700))
}

// write has no buffer, so that the line outlives a kill.
func (l *toolLog) write(e event) {
	e.At = time.Now()
	_, err := l.file.WriteString(encode(e) + "\n")
	crashOn(err)
}

// firstTime reports whether this is its first call with these arguments, on any node.
func (l *toolLog) firstTime(what string, job int) bool {
	file, err := os.OpenFile(filepath.Join(l.dir, "seen", fmt.Sprint(what, job)), os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return false
	}
	crashOn(errors.Join(err, file.Close()))
	return true
}

func crashOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "faultrun: keeping the tools' log:", err)
		os.Exit(2) // not a panic, which taskserver would recover from
	}
}

func (l *toolLog) onEvent(_ context.Context, e *taskserver.Event) error {
	var in arguments
	if err := json.Unmarshal(e.Arguments, &in); err != nil {
		return err
	}
	if in.HookFails && l.firstTime("hook", in.Job) {
		return errors.New("the webhook is down")
	}
	l.write(event{Job: in.Job, Kind: notified, Run: e.Task.ID, Name: e.ID, Text: string(e.Status)})
	return nil
}

func readToolLogs(dir string) (events []event, _ error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), toolLogSuffix) {
			continue
		}
		log, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return nil, err
		}
		// A kill can cut the last line short, but then what it announces never happened.
		for line := range bytes.Lines(log[:bytes.LastIndexByte(log, '\n')+1]) {
			var e event
			if err := json.Unmarshal(line, &e); err != nil {
				return nil, fmt.Errorf("%s: %w", entry.Name(), err)
			}
			events = append(events, e)
		}
	}
	return events, nil
}
