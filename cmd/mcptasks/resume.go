package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// A resumableError ends a command whose task may still be running.
type resumableError struct {
	error
	command string
}

func (e resumableError) Unwrap() error { return e.error }

// noteResume bypasses the masking of passwords: the command holds none, and masking
// what only looks like one would break it.
func (a *app) noteResume(lead, command string) {
	fmt.Fprintf(a.screen, "%s %s\n", lead, plain(command))
}

// resumeCommand returns the command line that follows a task on the same server, with the same
// credentials. Each secret is replaced by a ${env:NAME}, which is asked for if it is not set.
func (c *client) resumeCommand(taskID string, more ...string) string {
	f, t, secrets := c.flags, c.target, secretNames{}
	words := []string{os.Args[0], "wait", formatID(taskID)}
	switch {
	case t.entry != "":
		words = append(words, "--config", absolute(f.config), "--server", t.entry)
	case t.template != "":
		words = append(words, "--server", secrets.within(t.template))
	case t.url != nil && *withoutSecrets(t.url) != *t.url:
		// --server expands variables. The URL may be a stranger's, and must not name one.
		words = append(words, "--server", secrets.within(strings.ReplaceAll(t.url.String(), "${", "%24%7B")))
	case t.url != nil:
		words[2] = t.handle(taskID)
	}
	for _, line := range f.headers {
		name, value, _ := strings.Cut(line, ":") // any header may be a credential
		if !references.MatchString(line) {
			value = strings.TrimSpace(value)
			scheme := authScheme.FindString(value)
			line = name + ": " + scheme + secrets.replace(name, value[len(scheme):])
		}
		words = append(words, "--header", line)
	}
	if token := f.tokenFor(t); token != "" { // even from the variable, which may have been set for one command
		words = append(words, "--token", secrets.replace("token", token))
	}
	if f.sse {
		words = append(words, "--sse")
	}
	if f.protocol != "" {
		words = append(words, "--protocol", f.protocol)
	}
	if c.json {
		words = append(words, "--json")
	}
	words = append(words, more...)
	if t.command != nil {
		words = append(append(words, "--"), secrets.inCommand(t.command)...)
	}
	for i, word := range words {
		words[i] = shellQuote(word)
	}
	return strings.Join(words, " ")
}

func absolute(path string) string {
	if whole, err := filepath.Abs(path); err == nil {
		return whole
	}
	return path // it still works in the same directory
}

var bareWord = regexp.MustCompile(`^[\w./-]+$|^[A-Za-z]:[\w.\\-]+$`)

// shellQuote quotes for a POSIX shell, or on Windows for PowerShell.
func shellQuote(word string) string {
	quote := `'\''`
	if runtime.GOOS == "windows" {
		quote = "''"
	}
	if bareWord.MatchString(word) && (runtime.GOOS == "windows" || !strings.Contains(word, `\`)) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", quote) + "'"
}

// secretNames maps the variables of one command line to the secrets that they stand for.
type secretNames map[string]string

var (
	authScheme   = regexp.MustCompile(`(?i)^(?:bearer|basic) +`)
	notInName    = regexp.MustCompile(`\W+`)
	variableName = regexp.MustCompile(`^\w+$`)

	// Each has a word that says what the secret is, or nothing, and then the secret.
	secretsInWords = []*regexp.Regexp{
		regexp.MustCompile(`://(?:[^:/@{]*:)?()([^/?#]+)@`),
		regexp.MustCompile(`;\s*(` + secretName + `)\s*=\s*([^;]+)`),
		regexp.MustCompile(`(?s)^(` + secretName + `)=(.+)`),
		regexp.MustCompile(`(` + secretName + `)=('[^']*'|"[^"]*"|[^&\s]+)`),
		regexp.MustCompile(`(?i)^(?:--?[\w-]+=)?(` + secretName + `|[\w-]*(?:authorization|auth)|cookie):\s*(?:(?:bearer|basic) +)?(.+)`),
		regexp.MustCompile(`(?i)\b(bearer) +(\S+)`),
		regexp.MustCompile(`"(` + secretName + `)"\s*:\s*"((?:[^"\\]|\\.)+)"`),
	}
)

// replace returns a reference to a variable that holds the secret, or else to one that is not set.
func (s secretNames) replace(label, secret string) string {
	if references.MatchString(secret) {
		return secret
	}
	if name := variableHolding(secret); name != "" {
		return reference(name)
	}
	stem := strings.ToUpper(strings.Trim(notInName.ReplaceAllString(label, "_"), "_"))
	if stem == "" {
		stem = "PASSWORD"
	}
	name := stem
	for n := 2; os.Getenv(name) != "" || s[name] != "" && s[name] != secret; n++ {
		name = fmt.Sprint(stem, "_", n)
	}
	s[name] = secret
	return reference(name)
}

// variableHolding returns the name of a variable with that value, or "". A short value
// could be any variable's by chance, so then the name must be that of a secret.
func variableHolding(value string) string {
	for _, variable := range slices.Sorted(slices.Values(os.Environ())) {
		name, has, _ := strings.Cut(variable, "=")
		if has == value && name != "_" && variableName.MatchString(name) && (len(value) >= 8 || secretParameter.MatchString(name)) {
			return name
		}
	}
	return ""
}

// within replaces what looks like a secret in a URL or a program's argument.
func (s secretNames) within(word string) string {
	for _, pattern := range secretsInWords {
		for _, m := range slices.Backward(pattern.FindAllStringSubmatchIndex(word, -1)) {
			word = word[:m[4]] + s.replace(word[m[2]:m[3]], word[m[4]:m[5]]) + word[m[5]:]
		}
	}
	return word
}

func (s secretNames) inCommand(command []string) []string {
	words := make([]string, len(command))
	for i, word := range command {
		switch {
		case i > 0 && strings.HasPrefix(command[i-1], "-") && secretParameter.MatchString(command[i-1]) && !strings.HasPrefix(word, "--"):
			words[i] = s.replace(command[i-1], word)
		case secretParameter.MatchString(variableHolding(word)) && word != "":
			words[i] = s.replace("", word)
		default:
			words[i] = s.within(word)
		}
	}
	return words
}
