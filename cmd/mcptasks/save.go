package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"mime"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"
)

// A saveDirectory is where a result's files go. With no path, they are not saved.
type saveDirectory struct {
	path string
	used map[string]int // how many numbers each name has been through
}

func saveFlag(cmd *cobra.Command) *saveDirectory {
	d := &saveDirectory{used: map[string]int{}}
	cmd.Flags().StringVar(&d.path, "save", "", "save the result's images, audio and files in this `directory`, overwriting nothing")
	_ = cmd.MarkFlagDirname("save") // it exists
	return d
}

// create runs before the call, so that a wrong path costs no result.
func (d *saveDirectory) create() error {
	if d.path == "" {
		return nil
	}
	if err := os.MkdirAll(d.path, 0o777); err != nil {
		return fmt.Errorf("--save: %w", err)
	}
	return nil
}

// A file is a part of a result that can be saved.
type file struct {
	name, mediaType string // as the server gave them
	data            []byte
}

// save returns the paths of the files that it wrote, by their index in the result's content.
func (c toolCall) save(ctx context.Context, result *mcp.CallToolResult) (map[int][]string, error) {
	if c.saveIn.path == "" {
		return nil, nil
	}
	saved := map[int][]string{}
	var failures []error
	for i, content := range result.Content {
		files, err := c.filesOf(ctx, content)
		failures = append(failures, err)
		for _, f := range files {
			path, err := c.saveIn.write(f)
			if err != nil {
				failures = append(failures, fmt.Errorf("saving a file: %w", err))
				continue
			}
			if saved[i] = append(saved[i], path); c.json { // otherwise the result shows it
				c.notef("Saved %s", path)
			}
		}
	}
	err := errors.Join(failures...)
	if len(saved) == 0 && err == nil {
		c.notef("The result has no files to save.")
	}
	return saved, err
}

func (c toolCall) filesOf(ctx context.Context, content mcp.Content) (files []file, err error) {
	switch content := content.(type) {
	case *mcp.ImageContent:
		files = append(files, file{"image", content.MIMEType, content.Data})
	case *mcp.AudioContent:
		files = append(files, file{"audio", content.MIMEType, content.Data})
	case *mcp.EmbeddedResource:
		files = resourceFiles(content.Resource)
	case *mcp.ResourceLink:
		// Only the server is asked, so a link cannot make the command read a file or an address.
		err = c.server.WithSession(ctx, func(ctx context.Context, session *mcp.ClientSession) error {
			read, err := session.ReadResource(ctx, &mcp.ReadResourceParams{URI: content.URI})
			if err == nil {
				files = resourceFiles(read.Contents...)
			}
			return err
		})
		if err != nil {
			err = fmt.Errorf("%s was not saved, as the server did not send it: %w", oneLine(content.URI), c.explain(ctx, err))
		}
	}
	return files, err
}

func resourceFiles(resources ...*mcp.ResourceContents) (files []file) {
	for _, r := range resources {
		if r == nil {
			continue
		}
		f := file{r.URI, r.MIMEType, r.Blob}
		if uri, err := url.Parse(r.URI); err == nil {
			f.name = cmp.Or(strings.Trim(uri.Path, "/"), uri.Opaque, uri.Host)
		}
		if len(f.data) == 0 {
			f.data = []byte(r.Text)
		}
		files = append(files, f)
	}
	return files
}

// write creates a new file, with a number in its name if that is taken. It follows no link.
func (d *saveDirectory) write(f file) (string, error) {
	stem, extension := safeName(f)
	for name := stem + extension; ; {
		path := filepath.Join(d.path, name)
		if d.used[name]++; d.used[name] > 1 {
			path = filepath.Join(d.path, fmt.Sprint(stem, "-", d.used[name], extension))
		}
		out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return "", err
		}
		_, err = out.Write(f.data)
		if err = errors.Join(err, out.Close()); err != nil {
			return "", errors.Join(err, os.Remove(path)) // part of a file would pass for the whole
		}
		return path, nil
	}
}

var (
	notInFileName = regexp.MustCompile(`[^\pL\pM\pN._-]+`)
	windowsDevice = regexp.MustCompile(`(?i)^(con|prn|aux|nul|(com|lpt)[0-9¹²³])(\.|$)`)
	fileExtension = regexp.MustCompile(`\.\w{1,10}$`)
)

// safeName returns a name that every system takes, and that is no path, hidden file or flag.
func safeName(f file) (stem, extension string) {
	name := path.Base(strings.ReplaceAll(f.name, `\`, "/"))
	name = strings.Trim(notInFileName.ReplaceAllString(name, "_"), "._-")
	extension = fileExtension.FindString(name)
	stem = cmp.Or(strings.TrimSuffix(name, extension), "file")
	const longest = 200 // bytes, of the 255 that file systems allow
	stem = strings.ToValidUTF8(stem[:min(len(stem), longest)], "")
	if windowsDevice.MatchString(stem) {
		stem = "_" + stem
	}
	return stem, cmp.Or(extension, extensionOf(f.mediaType))
}

func extensionOf(mediaType string) string {
	mediaType, _, _ = mime.ParseMediaType(mediaType) // a malformed one has no extension
	known, _ := mime.ExtensionsByType(mediaType)
	// The list is in alphabetical order, which would make JPEG .jfif.
	for _, usual := range []string{"." + path.Base(mediaType), ".txt", ".mp3", ".svg"} {
		if slices.Contains(known, usual) {
			return usual
		}
	}
	return append(known, "")[0]
}
