package main

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mcptasks/mcptasks/agenttools"
)

// serviceName returns the name under which the proxy keeps its tasks. By default that ends in a
// hash of all that could make its servers other servers, or act for someone else, so that
// proxies on one database share tasks only if all that is the same.
func (f *proxyFlags) serviceName(servers map[string]agenttools.Server) (string, error) {
	if name := strings.TrimSpace(f.service); name != "" {
		return name, nil
	}
	if f.listen.address != "" && f.usesDatabaseServer() {
		return "", usagef("give --service, the same on every node, since nodes differ in their environments")
	}
	identities := map[string]serverIdentity{}
	for name, server := range servers {
		var err error
		if identities[name], err = identify(server); err != nil {
			return "", err
		}
	}
	home, _ := os.UserHomeDir() // it tells apart people who share a database, and may be unset
	lone, isAlone := servers[""]
	label := filepath.Base(f.config)
	if isAlone {
		label = cmp.Or(f.server, labelOf(lone))
	}
	name := fmt.Sprintf("proxy-%.40s-%s", notInLabel.ReplaceAllString(label, "-"), digest([]any{identities, home, f.listen.issuer}))
	if isAlone || f.config == "" || f.address.value() != "" {
		return name, nil
	}
	file, err := filepath.Abs(f.config)
	if err != nil {
		return "", err
	}
	return keepServiceName(digest([]string{file, home, f.listen.issuer}), name, identities)
}

// digest hashes strings, and maps, slices and structs of them.
func digest[T any](value T) string {
	encoded, _ := json.Marshal(value) // which those cannot fail
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:16])
}

var notInLabel = regexp.MustCompile(`[^A-Za-z0-9._-]+`)

// launchers are programs whose first argument says more about a server than their own name.
var launchers = []string{"npx", "bunx", "uvx", "node", "python", "python3"}

// labelOf names a server for people, with no part of it that could be a secret.
func labelOf(server agenttools.Server) string {
	switch server := server.(type) {
	case *agenttools.HTTP:
		if address, err := url.Parse(server.URL); err == nil {
			return address.Hostname()
		}
	case *agenttools.Command:
		program, args := filepath.Base(server.Path), server.Args
		if len(args) > 0 && slices.Contains([]string{"-y", "--yes", "-m"}, args[0]) {
			args = args[1:]
		}
		if slices.Contains(launchers, program) && len(args) > 0 && !strings.HasPrefix(args[0], "-") && !strings.Contains(args[0], "://") {
			return filepath.Base(args[0])
		}
		return program
	}
	return "server"
}

// A serverIdentity is hashed as JSON into names that are stored. A change to it would
// part every proxy from its tasks.
type serverIdentity struct {
	Program string            `json:"program,omitempty"`
	Args    []string          `json:"args,omitempty"`
	Dir     string            `json:"dir,omitempty"`
	Env     map[string]string `json:"env,omitempty"`

	URL    string            `json:"url,omitempty"`
	Header map[string]string `json:"header,omitempty"`
	Token  string            `json:"token,omitempty"`
}

func identify(server agenttools.Server) (id serverIdentity, err error) {
	switch server := server.(type) {
	case *agenttools.HTTP:
		id = serverIdentity{URL: server.URL, Header: server.Header, Token: server.APIKey}
	case *agenttools.Command:
		id = serverIdentity{Program: resolve(server.Path), Args: server.Args, Env: map[string]string{}}
		id.Dir, err = filepath.Abs(server.Dir)
		for _, variable := range os.Environ() {
			if name, value, _ := strings.Cut(variable, "="); server.InheritEnv && name != "" && !ofTheSession(name, value) {
				id.Env[name] = value
			}
		}
		maps.Copy(id.Env, server.Env)
		maps.DeleteFunc(id.Env, func(name, _ string) bool { return strings.HasPrefix(name, envPrefix) })
	}
	return id, err
}

// resolve stands in for PATH, in which version managers put a new link to a folder for each shell.
// A link to the program itself is not followed, since all of Python's virtual environments lead
// to one interpreter. A program that is not found keeps its name, and is reported when it is started.
func resolve(program string) string {
	found, err := exec.LookPath(program)
	if err != nil {
		return program
	}
	folder, err := filepath.EvalSymlinks(filepath.Dir(found))
	if err != nil {
		return found
	}
	return filepath.Join(folder, filepath.Base(found))
}
