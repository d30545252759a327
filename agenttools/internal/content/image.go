package content

import (
	"bytes"
	"fmt"
	"image"
	_ "image/gif"
	_ "image/jpeg"
	_ "image/png"
	"slices"

	_ "golang.org/x/image/webp"
)

// Anthropic's limits, which are the tightest. Its 5 MiB are counted after Base64.
const maxImageBytes, maxImageSide = 5 << 20 / 4 * 3, 8000

// imageFormats are those that OpenAI and Anthropic both accept. The program may
// have registered more with package image.
var imageFormats = []string{"png", "jpeg", "gif", "webp"}

// imagePart reports whether data is an image, by its own header and not by its MIME type. One
// that is too large becomes a note. The check matters because an image that a provider refuses
// stays in the conversation, and so fails every later turn too.
func imagePart(data []byte) (_ Part, ok bool) {
	header, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil || !slices.Contains(imageFormats, format) {
		return Part{}, false
	}
	mimeType := "image/" + format
	if len(data) > maxImageBytes || max(header.Width, header.Height) > maxImageSide {
		return Part{imageSize: len(data), Text: fmt.Sprintf("[%s, %d bytes, %dx%d pixels: too large to show; the limits are %d bytes and %d pixels a side]",
			mimeType, len(data), header.Width, header.Height, maxImageBytes, maxImageSide)}, true
	}
	return Part{Text: fmt.Sprintf("[%s, %d bytes]", mimeType, len(data)), Image: data, MIMEType: mimeType, imageSize: len(data)}, true
}
