// Package content reduces a tool's result to what models take: text and images.
package content

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// Unavailable is what a model is told of a call that returned a Go error and no result.
// The cause, which may hold addresses and a server's log, is not for the model.
const Unavailable = "The call did not finish, for a reason outside the tool. It may have run in part."

// A Part is a text, or an image with a text to stand in for it.
type Part struct {
	Text     string
	Image    []byte
	MIMEType string

	imageSize int // set even if the image was left out for being too large
}

// Base64 encodes the image.
func (p Part) Base64() string { return base64.StdEncoding.EncodeToString(p.Image) }

// DataURL encodes the image with its type.
func (p Part) DataURL() string { return "data:" + p.MIMEType + ";base64," + p.Base64() }

// Parts returns at least one part, and no blank text: providers refuse both.
func Parts(res *mcp.CallToolResult) []Part {
	var parts []Part
	for _, c := range res.Content {
		if p := part(c); strings.TrimSpace(p.Text) != "" {
			parts = append(parts, p)
		}
	}
	if res.StructuredContent != nil {
		if data, err := json.Marshal(res.StructuredContent); err == nil && !repeats(data, parts) {
			parts = append(parts, Part{Text: string(data)})
		}
	}
	if len(parts) == 0 {
		return []Part{{Text: "(no output)"}}
	}
	return parts
}

// Marked is [Parts] for an API with no error flag: the parts of an error begin with "Error:".
func Marked(res *mcp.CallToolResult) []Part {
	parts := Parts(res)
	switch {
	case res.IsError && parts[0].Image != nil:
		return slices.Insert(parts, 0, Part{Text: "Error:"})
	case res.IsError:
		parts[0].Text = "Error: " + parts[0].Text
	}
	return parts
}

// Join returns the texts of parts, one to a line.
func Join(parts []Part) string {
	texts := make([]string, len(parts))
	for i, p := range parts {
		texts[i] = p.Text
	}
	return strings.Join(texts, "\n")
}

func part(c mcp.Content) Part {
	switch c := c.(type) {
	case *mcp.TextContent:
		return Part{Text: c.Text}
	case *mcp.ImageContent:
		return binary(c.Data, c.MIMEType)
	case *mcp.AudioContent:
		return binary(c.Data, c.MIMEType)
	case *mcp.ResourceLink:
		return Part{Text: strings.TrimSpace(fmt.Sprintf("[resource %q at %s] %s", c.Name, c.URI, c.Description))}
	case *mcp.EmbeddedResource:
		return Resource(c.Resource)
	}
	return Part{Text: "[content of an unknown kind]"}
}

// Resource returns the contents of a resource.
func Resource(r *mcp.ResourceContents) Part {
	switch {
	case r == nil:
		return Part{}
	case len(r.Blob) == 0:
		return Part{Text: r.Text}
	}
	return binary(r.Blob, r.MIMEType)
}

// binary returns data as text or as an image if it is either, and otherwise a note of its type and size.
func binary(data []byte, mimeType string) Part {
	if strings.HasPrefix(mimeType, "text/") && utf8.Valid(data) {
		return Part{Text: string(data)}
	}
	if p, ok := imagePart(data); ok {
		return p
	}
	return Part{Text: fmt.Sprintf("[%s, %d bytes]", mimeType, len(data))}
}

// repeats reports whether a part already says what the structured content does:
// as the same JSON, or as the one string that it wraps.
func repeats(structured []byte, parts []Part) bool {
	value := decode(string(structured))
	var wrapped string
	if object, ok := value.(map[string]any); ok && len(object) == 1 {
		for _, member := range object {
			wrapped, _ = member.(string)
		}
	}
	return slices.ContainsFunc(parts, func(p Part) bool {
		return wrapped == p.Text || reflect.DeepEqual(value, decode(p.Text))
	})
}

// decode returns nil for a text that is not JSON.
func decode(text string) (value any) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return nil
	}
	return value
}

// Cap returns res if its parts have at most limit bytes. Otherwise it returns a copy with as
// much of them as fits, and a note that the rest was cut.
func Cap(res *mcp.CallToolResult, limit int) *mcp.CallToolResult {
	parts, total := Parts(res), 0
	for _, p := range parts {
		total += p.size()
	}
	if total <= limit {
		return res
	}
	cut := *res
	cut.Content, cut.StructuredContent = nil, nil
	room := limit
	for _, p := range parts {
		if p.Image != nil && p.size() <= room {
			cut.Content = append(cut.Content, &mcp.ImageContent{Data: p.Image, MIMEType: p.MIMEType})
			room -= p.size()
			continue
		}
		if p.Image != nil {
			p.Text = "[cut: " + strings.TrimPrefix(p.Text, "[")
		}
		n := min(room, len(p.Text))
		for n > 0 && n < len(p.Text) && !utf8.RuneStart(p.Text[n]) {
			n--
		}
		if n > 0 {
			cut.Content = append(cut.Content, &mcp.TextContent{Text: p.Text[:n]})
		}
		if room -= n; n < len(p.Text) {
			break
		}
	}
	cut.Content = append(cut.Content, &mcp.TextContent{Text: fmt.Sprintf("[cut here: the result has %d bytes and the limit is %d]", total, limit)})
	return &cut
}

func (p Part) size() int {
	return cmp.Or(p.imageSize, len(p.Text))
}
