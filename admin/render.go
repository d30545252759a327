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

	"github.com/mcptasks/mcptasks/internal/ops"
)

//go:embed assets/*.html
var templateFiles embed.FS

//go:embed assets/style.css
var styleFile string

// A browser hashes the style after it has normalized line ends.
var style = strings.ReplaceAll(styleFile, "\r\n", "\n")

// contentPolicy allows the one style sheet, and no script, frame or outside request.
var contentPolicy = func() string {
	sum := sha256.Sum256([]byte(style))
	return "default-src 'none'; style-src 'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) +
		"'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
}()

var templates = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"style":    func() template.CSS { return template.CSS(style) },
		"label":    func(c ops.Class) string { return strings.ReplaceAll(string(c), "_", " ") },
		"payload":  func(data json.RawMessage) string { return clip(64<<10, ops.Pretty(data)) },
		"clip":     clip,
		"sentence": sentence,
		"count":    ops.Count,
		"number":   ops.Number,
		"time":     ops.Time,
		"join":     strings.Join,
	}).ParseFS(templateFiles, "assets/*.html"))
})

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
