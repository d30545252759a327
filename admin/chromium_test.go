//go:build unix

package admin_test

import (
	"bufio"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/internal/testkit/testlog"
	"github.com/mcptasks/mcptasks/internal/testkit/testrig"
)

type object = map[string]any

// A browser is one tab of headless Chromium, driven over its DevTools pipe.
type browser struct {
	t       *testing.T
	send    *os.File
	pipe    *os.File // beneath receive
	receive *bufio.Reader
	session string
	lastID  int64

	left, loaded bool // in a navigation: the old page has been left, and the new one has loaded
}

func startBrowser(t *testing.T) *browser {
	cmd := exec.Command(testenv.Need(t, "chromium", "apt-get install chromium"),
		"--headless", "--disable-gpu", "--hide-scrollbars", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--remote-debugging-pipe",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--user-data-dir="+t.TempDir())
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it will not start as root otherwise
	}
	commands, send, err := os.Pipe()
	must.Succeed(t, err)
	receive, replies, err := os.Pipe()
	must.Succeed(t, err)
	cmd.ExtraFiles = []*os.File{commands, replies}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	// All of Chromium's processes hold this pipe, so Wait returns only when none can write to
	// the profile any more. Otherwise removing its folder could fail.
	var log testlog.Buffer
	cmd.Stderr, cmd.WaitDelay = &log, testrig.Patience
	must.Succeed(t, cmd.Start())
	commands.Close()
	replies.Close()
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("Chromium's standard error:\n%s", &log)
		}
		send.Close()
		receive.Close()
	})

	b := &browser{t: t, send: send, pipe: receive, receive: bufio.NewReader(receive)}
	tab := b.call("Target.createTarget", object{"url": "about:blank"}).Get("targetId").Str
	b.session = b.call("Target.attachToTarget", object{"targetId": tab, "flatten": true}).Get("sessionId").Str
	b.call("Page.enable", object{})
	return b
}

func (b *browser) next() gjson.Result {
	b.t.Helper()
	must.Succeed(b.t, b.pipe.SetReadDeadline(time.Now().Add(2*time.Minute)))
	data, err := b.receive.ReadString(0)
	must.Succeed(b.t, err)
	message := gjson.Parse(data)
	b.left = b.left || strings.HasPrefix(message.Get("params.frame.url").Str, "http")
	b.loaded = b.loaded || message.Get("method").Str == "Page.loadEventFired" && b.left || message.Get("params.type").Str == "BackForwardCacheRestore"
	return message
}

func (b *browser) call(method string, params object) gjson.Result {
	b.t.Helper()
	b.lastID++
	data, err := json.Marshal(struct {
		ID      int64  `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  object `json:"params"`
	}{b.lastID, b.session, method, params})
	must.Succeed(b.t, err)
	_, err = b.send.Write(append(data, 0))
	must.Succeed(b.t, err)
	for {
		if reply := b.next(); reply.Get("id").Int() == b.lastID {
			if reply.Get("error").Exists() || reply.Get("result.exceptionDetails").Exists() {
				b.t.Fatalf("%s %v: %s", method, params, reply.Raw)
			}
			return reply.Get("result")
		}
	}
}

func (b *browser) eval(format string, args ...any) gjson.Result {
	b.t.Helper()
	return b.call("Runtime.evaluate", object{"expression": fmt.Sprintf(format, args...), "returnByValue": true, "awaitPromise": true}).Get("result.value")
}

// navigate does something that leads to another page, and waits for that page.
func (b *browser) navigate(do func()) {
	b.t.Helper()
	b.left, b.loaded = false, false
	do()
	for !b.loaded {
		b.next()
	}
}

func (b *browser) open(url string) {
	b.t.Helper()
	b.navigate(func() { b.call("Page.navigate", object{"url": url}) })
}

// click uses the mouse, so it misses whatever is hidden or covered.
func (b *browser) click(selector string) {
	b.t.Helper()
	box := b.eval(`{ const e = document.querySelector(%q); e.scrollIntoView({block: "center"}); e.getClientRects()[0].toJSON() }`, selector)
	for _, event := range []string{"mousePressed", "mouseReleased"} {
		b.call("Input.dispatchMouseEvent", object{"type": event, "button": "left", "clickCount": 1,
			"x": box.Get("x").Num + box.Get("width").Num/2, "y": box.Get("y").Num + box.Get("height").Num/2})
	}
}

func (b *browser) follow(selector string) {
	b.t.Helper()
	b.navigate(func() { b.click(selector) })
}

func (b *browser) enter(selector, text string) {
	b.t.Helper()
	b.click(selector)
	b.eval("document.activeElement.select()")
	b.call("Input.insertText", object{"text": text})
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return b.eval("{ const e = document.querySelector(%q); e.matches('input') ? e.value : e.innerText }", selector).Str
}

func (b *browser) shows(selector string, texts ...string) {
	b.t.Helper()
	got := b.text(selector)
	for _, want := range texts {
		if !strings.Contains(got, want) {
			b.t.Errorf("%s shows %q, want %q", selector, got, want)
		}
	}
}

// await waits for the page to change until a condition holds.
func (b *browser) await(format string, args ...any) {
	b.t.Helper()
	b.eval(`new Promise((resolve, reject) => {
		const check = () => (%s) && resolve();
		new MutationObserver(check).observe(document, {subtree: true, childList: true, characterData: true, attributes: true});
		setTimeout(reject, 90000, "the condition never held");
		check();
	})`, fmt.Sprintf(format, args...))
}

func (b *browser) back() {
	b.t.Helper()
	b.navigate(func() { b.eval("history.back()") })
}

func (b *browser) resize(width, height int) {
	b.call("Emulation.setDeviceMetricsOverride", object{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false})
}

func (b *browser) screenshot(file string) {
	png, err := base64.StdEncoding.DecodeString(b.call("Page.captureScreenshot", object{}).Get("data").Str)
	must.Succeed(b.t, err)
	must.Succeed(b.t, os.WriteFile(file, png, 0o644))
}
