package main

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/internal/wire"
	"github.com/mcptasks/mcptasks/taskclient"
)

const (
	envPrefix = "MCPTASKS_"
	envToken  = "MCPTASKS_TOKEN"
)

const serverHelp = `Name the server in one of these ways:
  URL                          streamable HTTP or SSE, as the first argument or --server
  -- COMMAND [ARGUMENT...]     a program that speaks on stdio, at the end of the line
  --config FILE --server NAME  an entry of a host's configuration, such as mcp.json`

// serverFlags say which MCP server to connect to, and how.
type serverFlags struct {
	config, server   string
	headers          []string
	token, protocol  string
	sse, logMessages bool

	// missing supplies the value of a ${env:NAME} that is not set. It may be nil.
	missing func(name string) (string, error)
}

func addServerFlags(cmd *cobra.Command) *serverFlags {
	f, flags := new(serverFlags), cmd.Flags()
	flags.StringVar(&f.config, "config", "", "a host's configuration `file` that lists the server, such as mcp.json")
	flags.StringVar(&f.server, "server", "", "the server's `name` in --config, or else its URL")
	flags.StringArrayVarP(&f.headers, "header", "H", nil, "send an HTTP header, as `'Name: value'`; may be repeated")
	flags.StringVar(&f.token, "token", "", "bearer token for the server (default $"+envToken+", which other users cannot see in ps)")
	flags.BoolVar(&f.sse, "sse", false, "use the older SSE transport, without trying streamable HTTP")
	flags.StringVar(&f.protocol, "protocol", "", "speak only this protocol `version` to the server, such as "+wire.LegacyVersion)
	flags.BoolVar(&f.logMessages, "log-messages", false, "print every message to and from the server on standard error")
	_ = cmd.MarkFlagFilename("config") // it exists
	complete(cmd, "protocol", wire.ExtensionVersion, wire.LegacyVersion)
	return f
}

// sessionOptions returns what the flags say of a session.
func (f *serverFlags) sessionOptions(log *slog.Logger) *taskclient.Options {
	opts := &taskclient.Options{Protocol: strings.TrimSpace(f.protocol), Logger: log}
	if f.logMessages {
		opts.MessageLog = log
	}
	return opts
}

// A target is one server that a command line names. One of url, command and entry is set.
type target struct {
	server agenttools.Server // an *agenttools.HTTP or an *agenttools.Command

	url      *url.URL // with its credentials
	template string   // --server as it was typed, if url has the value of a variable in it
	command  []string // as it was typed
	entry    string   // its name in the configuration file
}

// String names the server without its secrets.
func (t *target) String() string {
	switch {
	case t.template != "":
		return t.url.Scheme + "://" + t.url.Host
	case t.url != nil:
		return withoutSecrets(t.url).String()
	case t.command != nil:
		return t.command[0]
	}
	return t.entry
}

func (t *target) isChild() bool {
	_, ok := t.server.(*agenttools.Command)
	return ok
}

// offers reports whether the configuration leaves a tool switched on.
func (t *target) offers(tool string) bool {
	if server, ok := t.server.(*agenttools.HTTP); ok {
		return server.Tools.Keeps(tool)
	}
	return t.server.(*agenttools.Command).Tools.Keeps(tool)
}

var startsWithHTTP = regexp.MustCompile(`(?i)^\s*https?://`)

// splitCommand separates a command's own arguments from the program that follows "--".
// After a URL, or before one, "--" only ends the flags.
func splitCommand(cmd *cobra.Command, args []string) (own, command []string) {
	dash := cmd.ArgsLenAtDash()
	if dash < 0 || dash == len(args) || startsWithHTTP.MatchString(args[0]) {
		return args, nil
	}
	return args[:dash], args[dash:]
}

// targets returns the servers that the flags and the arguments name, and the arguments that
// are left. There are several only for --config without --server. It connects to nothing.
func (f *serverFlags) targets(cmd *cobra.Command, args []string) (targets []*target, rest []string, err error) {
	rest, command := splitCommand(cmd, args)
	var one *target
	switch {
	case command != nil && f.config+f.server != "":
		err = usagef("name the server once: by a command after --, or by --config or --server")
	case command != nil:
		one, err = f.commandTarget(command)
	case f.config != "":
		targets, err = f.configTargets()
	case f.server != "":
		one, err = f.serverTarget()
	case len(rest) == 0:
		err = usagef("no server is named\n%s", serverHelp)
	default:
		// Not expanded: a handle may be someone else's, and must not read this user's variables.
		one, err = urlTarget(rest[0])
		rest = rest[1:]
	}
	if err != nil {
		return nil, nil, err
	}
	if one != nil {
		targets = []*target{one}
	}
	if len(targets) > 1 && f.hasHTTPFlags() {
		return nil, nil, usagef("--header, --token and --sse are for one server: choose it with --server")
	}
	for _, t := range targets {
		if err := f.applyHTTPFlags(t); err != nil {
			return nil, nil, err
		}
	}
	return targets, rest, nil
}

func (f *serverFlags) serverTarget() (*target, error) {
	address, err := f.expand(f.server)
	if err != nil {
		return nil, err
	}
	t, err := urlTarget(address)
	if err == nil && address != f.server {
		t.template = f.server
	}
	return t, err
}

func urlTarget(text string) (*target, error) {
	address, err := url.Parse(strings.TrimSpace(text))
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || address.Host == "" {
		// Not err, which may quote part of a password.
		return nil, usagef("the server's URL must be valid and start with http:// or https://, as in http://localhost:8080/mcp\n%s", serverHelp)
	}
	endpoint := *address
	endpoint.User, endpoint.Fragment = nil, ""
	server := &agenttools.HTTP{URL: endpoint.String()}
	if password, _ := address.User.Password(); address.User != nil {
		basic := base64.StdEncoding.EncodeToString([]byte(address.User.Username() + ":" + password))
		server.Header = map[string]string{"Authorization": "Basic " + basic}
	}
	return &target{server: server, url: address}, nil
}

// commandTarget passes on the environment as a shell would, but for this command's own
// variables, which hold a database's password and its keys.
func (f *serverFlags) commandTarget(command []string) (_ *target, err error) {
	words := make([]string, len(command))
	for i, word := range command {
		if words[i], err = f.expand(word); err != nil {
			return nil, err
		}
	}
	server := &agenttools.Command{Path: words[0], Args: words[1:], InheritEnv: true, Env: map[string]string{}}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, envPrefix) {
			server.Env[name] = ""
		}
	}
	return &target{server: server, command: command}, nil
}

func (f *serverFlags) configTargets() (targets []*target, _ error) {
	// The good entries come with the errors of the bad ones.
	servers, err := agenttools.LoadConfig(f.config, nil)
	names := slices.Sorted(maps.Keys(servers))
	switch {
	case servers[f.server] != nil && f.server != "":
		names = []string{f.server}
	case err != nil:
		return nil, err
	case len(names) == 0:
		return nil, fmt.Errorf("%s lists no server that is switched on", f.config)
	case f.server != "":
		return nil, usagef("%s has no server %q that is switched on: choose from %s", f.config, f.server, strings.Join(names, ", "))
	}
	for _, name := range names {
		targets = append(targets, &target{server: servers[name], entry: name})
	}
	return targets, nil
}

func (f *serverFlags) hasHTTPFlags() bool { return len(f.headers) > 0 || f.token != "" || f.sse }

// headerLine is a header as RFC 9110 has it.
var headerLine = regexp.MustCompile("^\\s*([\\w!#$%&'*+.^`|~-]+)\\s*:\\s*([^\\x00-\\x08\\x0a-\\x1f\\x7f]*[^\\x00-\\x20\\x7f])\\s*$")

// applyHTTPFlags lays the flags over what the URL or the configuration says.
func (f *serverFlags) applyHTTPFlags(t *target) (err error) {
	server, isHTTP := t.server.(*agenttools.HTTP)
	if !isHTTP {
		if f.hasHTTPFlags() {
			return usagef("--header, --token and --sse are for a URL, and %s is a command", t)
		}
		return nil
	}
	server.SSE = server.SSE || f.sse
	headers := map[string]string{}
	for name, value := range server.Header {
		headers[http.CanonicalHeaderKey(name)] = value
	}
	for _, line := range f.headers {
		if line, err = f.expand(line); err != nil {
			return err
		}
		parts := headerLine.FindStringSubmatch(line)
		if parts == nil { // not quoted, as it may be a secret
			return usagef("--header takes a name, a colon and a value on one line, as in 'X-API-Key: abc'")
		}
		headers[http.CanonicalHeaderKey(parts[1])] = parts[2]
	}
	server.Header = headers
	server.APIKey, err = f.expand(f.tokenFor(t))
	return err
}

// tokenFor returns the token for t. The variable does not go to a configuration's servers,
// which have credentials of their own, and does not replace a header that was typed.
func (f *serverFlags) tokenFor(t *target) string {
	typed := slices.ContainsFunc(f.headers, func(line string) bool {
		name, _, _ := strings.Cut(line, ":")
		return strings.EqualFold(strings.TrimSpace(name), "Authorization")
	})
	if t.url == nil || typed || strings.TrimSpace(os.Getenv(envToken)) == "" {
		return f.token
	}
	return cmp.Or(f.token, reference(envToken))
}

var references = regexp.MustCompile(`\$\{env:(\w+)\}`)

func reference(variable string) string { return "${env:" + variable + "}" }

// expand replaces each ${env:NAME}, which keeps a secret out of ps and off the screen.
func (f *serverFlags) expand(text string) (expanded string, err error) {
	expanded = references.ReplaceAllStringFunc(text, func(found string) string {
		name := references.FindStringSubmatch(found)[1]
		value := os.Getenv(name)
		switch {
		case value != "" || err != nil:
		case f.missing == nil:
			err = usagef("the variable %s is not set", name)
		default:
			value, err = f.missing(name)
		}
		return value
	})
	return expanded, err
}
