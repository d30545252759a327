package admin

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"encoding/json"
	"html/template"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/mcptasks/mcptasks/internal/ops"
	"github.com/mcptasks/mcptasks/internal/record"
)

//go:embed assets/*.html
var templateFiles embed.FS

//go:embed assets/style.css
var styleFile string

//go:embed assets/refresh.js
var scriptFile string

// A browser hashes these after it has normalized line ends.
var (
	style  = strings.ReplaceAll(styleFile, "\r\n", "\n")
	script = strings.ReplaceAll(scriptFile, "\r\n", "\n")
)

// contentPolicy allows the one style sheet and the one script, and no frame or outside request.
var contentPolicy = "default-src 'none'; style-src " + hashSource(style) + "; script-src " + hashSource(script) +
	"; require-trusted-types-for 'script'; connect-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"style":    func() template.CSS { return template.CSS(style) },
		"script":   func() template.JS { return template.JS(script) },
		"label":    func(c ops.Class) string { return strings.ReplaceAll(string(c), "_", " ") },
		"payload":  func(data json.RawMessage) string { return clip(64<<10, ops.Pretty(data)) },
		"abridge":  record.Abridge,
		"sentence": sentence,
		"count":    ops.Count,
		"number":   ops.Number,
		"time":     ops.Time,
		"stamp":    ops.Stamp,
		"day":      func(t time.Time) string { return t.Format("Jan 2") },
		"clock":    func(t time.Time) string { return t.Format(time.TimeOnly) },
		"join":     strings.Join,
	}).ParseFS(templateFiles, "assets/*.html"))
})

// A frame is what every page has.
type frame struct {
	Title   string
	Problem string
	Typed   string // what to leave in the box for a task's ID

	// Source is where the script reads the page again, if it has figures.
	Source string
	ReadAt time.Time
}

func render(w http.ResponseWriter, status int, name string, data any) error {
	var page bytes.Buffer
	if err := templates().ExecuteTemplate(&page, name, data); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w) // the browser has gone
	return nil
}

func clip(size int, s string) string {
	if len(s) <= size {
		return s
	}
	return strings.ToValidUTF8(s[:size], "") + "… (" + ops.Count(len(s)-size, "more byte") + ")"
}

// sentence takes our own words, which start with an ASCII letter.
func sentence(s string) string { return strings.ToUpper(s[:1]) + s[1:] + "." }
