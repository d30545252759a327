package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxArguments is the most that is read from a file, and far more than servers take.
const maxArguments = 64 << 20

// readArguments returns a call's arguments, given as JSON, as @FILE, or as - for standard input.
func (a *app) readArguments(ctx context.Context, given string) (json.RawMessage, error) {
	name, isFile := strings.CutPrefix(given, "@")
	open := func() (io.ReadCloser, error) { return os.Open(name) }
	switch {
	case name == "-":
		name, open = "standard input", func() (io.ReadCloser, error) { return io.NopCloser(os.Stdin), nil }
		defer a.useTerminal()
	case !isFile && strings.TrimSpace(given) == "":
		return json.RawMessage("{}"), nil
	case !isFile:
		arguments, err := parseArguments([]byte(given))
		if err != nil {
			return nil, usagef(`the arguments must be one JSON object, quoted for the shell, as in '{"name": "value"}', or @FILE: %v`, err)
		}
		return arguments, nil
	}
	data, err := readAll(ctx, open)
	if err != nil {
		return nil, fmt.Errorf("reading the arguments: %w", err)
	}
	arguments, err := parseArguments(data)
	if err != nil {
		return nil, usagef("%s must hold one JSON object: %v", name, err)
	}
	return arguments, nil
}

// readAll reads in a goroutine, since a pipe or a terminal can block past an interrupt.
func readAll(ctx context.Context, open func() (io.ReadCloser, error)) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		file, err := open()
		if err == nil {
			defer file.Close()
			data, err = io.ReadAll(io.LimitReader(file, maxArguments+1))
		}
		if len(data) > maxArguments {
			err = fmt.Errorf("they are larger than %d MiB", maxArguments>>20)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, errors.New("interrupted")
	}
}

// parseArguments passes the text on as it is, so that no number loses a digit.
func parseArguments(data []byte) (json.RawMessage, error) {
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil || !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return nil, errors.New("it is not UTF-8; save it in that encoding")
	}
	if len(bytes.TrimSpace(data)) == 0 { // as from a program that failed
		return nil, errors.New("it is empty; write {} for no arguments")
	}
	if !json.Valid(data) {
		if data, err = standardize(data); err != nil {
			return nil, err
		}
	}
	if data = bytes.TrimSpace(data); data[0] != '{' {
		return nil, errors.New("it does not start with {")
	}
	return data, nil
}

// standardize removes comments and trailing commas, or says where the text is not JSON.
func standardize(data []byte) ([]byte, error) {
	const maxBrackets = 200_000 // the parser recurses into each
	if bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")) > maxBrackets {
		return nil, fmt.Errorf("with over %d objects and lists, it must be strict JSON: %w", maxBrackets, json.Unmarshal(data, new(json.RawMessage)))
	}
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("```")) {
		return nil, errors.New("it is in a Markdown fence; remove the lines that start with ```")
	}
	data, err := hujson.Standardize(append(data, '\n')) // which ends a last comment
	if err != nil {
		return nil, fmt.Errorf("%s (JSON puts names and text in straight double quotes)", strings.TrimPrefix(err.Error(), "hujson: "))
	}
	return data, nil
}
