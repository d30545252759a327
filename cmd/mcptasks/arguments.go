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
	var arguments json.RawMessage
	err = json.Unmarshal(data, &arguments)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("line %d: %w (JSON has straight double quotes, and no comments or trailing commas)",
			1+bytes.Count(data[:max(syntax.Offset-1, 0)], []byte("\n")), err)
	}
	if err == nil && arguments[0] != '{' {
		err = errors.New("it does not start with {")
	}
	return arguments, err
}
