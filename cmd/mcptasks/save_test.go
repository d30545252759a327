package main

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/mcptasks/mcptasks/internal/testkit/must"
)

func TestSavingFiles(t *testing.T) {
	sh, n := asAlice(t)
	sh.dir = t.TempDir()
	out := filepath.Join(sh.dir, "out")
	must.Succeed(t, os.Mkdir(out, 0o700))
	writeFile(t, filepath.Join(out, "mine.txt"), "mine")
	must.Succeed(t, os.Symlink("../outside.txt", filepath.Join(out, "link.txt")))

	want := map[string]string{"out/mine.txt": "mine", "out/image.jpeg": "\xff\xd8\x1b", "out/q1.pdf": "%PDF\x00"}
	arguments := script{URL: "report://2026/q1.pdf"}
	for uri, name := range map[string]string{
		"file:///a/mine.txt":                  "mine-2.txt",
		"file:///link.txt":                    "link-2.txt",
		"file:///../../up.txt":                "up.txt",
		"file:///%2e%2e%2fescaped.txt":        "escaped.txt",
		`..\..\back.txt`:                      "back.txt",
		"file:///..":                          "file.txt",
		"file:///.bashrc":                     "bashrc.txt",
		"file:///-rf":                         "rf.txt",
		"file:///NUL.txt":                     "_NUL.txt",
		"file:///a.txt:stream":                "a.txt_stream",
		"file:///x%1b%5b2J%0a%E2%80%AEy.csv":  "x_2J_y.csv",
		"notes://r%C3%A9sum%C3%A9":            "résumé.txt",
		"file:///" + strings.Repeat("é", 300): strings.Repeat("é", 100) + ".txt",
	} {
		arguments.Files = append(arguments.Files, uri)
		want["out/"+name] = "from " + uri
	}
	sh.run(exitOK, "call", n.url, "files", arguments.String(), "--save", "out").prints("made\nout/image.jpeg\n", "out/mine-2.txt\n", "out/q1.pdf\n")
	got := map[string]string{}
	must.Succeed(t, fs.WalkDir(os.DirFS(sh.dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var data []byte
			data, err = os.ReadFile(filepath.Join(sh.dir, path))
			got[path] = string(data)
		}
		return err
	}))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	// A link is read from the server alone, and its failure loses nothing else.
	local := script{URL: "file://" + filepath.Join(out, "mine.txt")}.String()
	handle := sh.json("call", "--detach", n.url, "files", local).Get("handle").Str
	sh.run(exitFailure, "wait", handle, "--save", "out").says("was not saved").prints("made\nout/image-2.jpeg\n")
	sh.run(exitOK, "call", n.url, "files", "--save", "new/dir", "--json").says("Saved new/dir/image.jpeg").prints(`"image/jpeg"`)
	sh.run(exitFailure, "call", n.url, "files", "--save", "out/mine.txt").says("--save").hides("task ")
}
