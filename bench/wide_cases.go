package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

type prepareFunc = func(w *wideRig, size int) (func() error, error)

func expect(want string) func(got string, err error) error {
	return func(got string, err error) error {
		if err == nil && got != want {
			return fmt.Errorf("%w: %.200q", errWrongResult, got)
		}
		return err
	}
}

// prose is text that compresses about as well as real text does.
func prose(size int) string {
	var b strings.Builder
	for i := 1; b.Len() < size; i++ {
		b.WriteString("row " + strconv.Itoa(i*i%100_003) + " was exported. ")
	}
	return b.String()[:size]
}

func (c *caller) run(tool, arguments, want string) error {
	id, err := c.start(tool, arguments)
	if err != nil {
		return err
	}
	return expect(want)(c.text(id))
}

func echoCase(p protocol) prepareFunc {
	return func(w *wideRig, size int) (func() error, error) {
		connected, err := w.dial(w.server, p, 1)
		text := prose(size)
		arguments := `{"text":"` + text + `"}`
		return func() error { return connected[0].run("echo", arguments, text) }, err
	}
}

func commandCase(w *wideRig, size int) (func() error, error) {
	command := filepath.Join(w.dir, "mcptasks")
	if out, err := exec.Command("go", "build", "-C", "..", "-o", command, "./cmd/mcptasks").CombinedOutput(); err != nil {
		return nil, fmt.Errorf("building the command: %w: %s", err, out)
	}
	text := prose(size)
	return func() error {
		out, err := exec.Command(command, "call", "--token", "user", "http://"+w.server.addr+"/mcp", "echo", `{"text":"`+text+`"}`).Output()
		return expect(strings.TrimSpace(text))(strings.TrimSpace(string(out)), err)
	}, nil
}

func pollCase(w *wideRig, size int) (func() error, error) {
	id, err := w.start("hold", `{"text":"`+prose(size)+`"}`)
	return func() error {
		task, err := w.about("tasks/get", id)
		return expect("working")(task.Get("status").Str, err)
	}, err
}

func ownersCase(w *wideRig, users int) (func() error, error) {
	connected, err := w.dial(w.server, extension, callers)
	return func() error {
		return repeat(5000, callers, func(_ context.Context, i int) error {
			c := connected[i%callers]
			c.user = userName(i % users)
			return c.lifecycle()
		})
	}, err
}

func runningCase(w *wideRig, n int) (func() error, error) {
	user := 0
	return func() error {
		user++
		w.user = userName(user)
		_, err := startMany([]*caller{w.caller}, n, "hold")
		return err
	}, nil
}

func countCase(tool string) prepareFunc {
	return func(w *wideRig, n int) (func() error, error) {
		connected, err := w.dial(w.server, legacy, 1) // which waits without polling
		return func() error { return connected[0].run(tool, fmt.Sprintf(`{"n":%d}`, n), strconv.Itoa(n)) }, err
	}
}

func questionsCase(tool string) prepareFunc {
	return func(w *wideRig, n int) (func() error, error) {
		return func() error {
			id, err := w.start(tool, fmt.Sprintf(`{"n":%d}`, n))
			for err == nil {
				var task gjson.Result
				if task, err = w.await(id); task.Get("status").Str != "input_required" {
					return expect(strconv.Itoa(n))(task.Get("result.content.0.text").Str, err)
				}
				key := task.Get("inputRequests.@keys.0").Raw
				_, err = w.send("tasks/update", id, `"taskId":"`+id+`","inputResponses":{`+key+`:{"action":"accept"}}`)
			}
			return err
		}, nil
	}
}

// finishedTasks gives the rig's user n finished tasks, and returns their IDs.
func (w *wideRig) finishedTasks(n int) ([]string, error) {
	connected, err := w.dial(w.server, extension, callers)
	if err != nil {
		return nil, err
	}
	ids := make([]string, n)
	return ids, repeat(n, callers, func(_ context.Context, i int) (err error) {
		c := connected[i%callers]
		c.user = w.user
		if ids[i], err = c.start("work", usualArguments); err == nil {
			_, err = c.await(ids[i])
		}
		return err
	})
}

func listCase(w *wideRig, n int) (func() error, error) {
	if _, err := w.finishedTasks(n); err != nil {
		return nil, err
	}
	connected, err := w.dial(w.server, legacy, 1)
	return func() error {
		for listed, cursor := 0, ""; ; {
			page, err := connected[0].send("tasks/list", "", `"cursor":"`+cursor+`"`)
			listed += int(page.Get("tasks.#").Int())
			if cursor = page.Get("nextCursor").Str; cursor == "" {
				return expect(strconv.Itoa(n))(strconv.Itoa(listed), err)
			}
		}
	}, err
}

func listenCase(w *wideRig, n int) (func() error, error) {
	ids, err := w.finishedTasks(n)
	return func() error {
		resp, err := w.open(w.request("subscriptions/listen", "", `"notifications":{"taskIds":["`+strings.Join(ids, `","`)+`"]}`))
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		completed := 0
		for in := bufio.NewReader(resp.Body); err == nil; {
			var line string
			if line, err = in.ReadString('\n'); strings.Contains(line, resultText) {
				completed++
			}
		}
		if err == io.EOF { //nolint:errorlint // never wrapped
			err = nil
		}
		return expect(strconv.Itoa(n))(strconv.Itoa(completed), err)
	}, err
}

func distanceCase(w *wideRig, milliseconds int) (func() error, error) {
	w.proxy.SetLatency(time.Duration(milliseconds) * time.Millisecond / 2) // each way
	connected, err := w.dial(w.server, legacy, callers)
	return func() error {
		return repeat(10*callers, callers, func(_ context.Context, i int) error { return connected[i%callers].lifecycle() })
	}, err
}
