package agenttools

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// configSwitches is what a host's settings switch off outside the entries themselves.
// Servers' names are compared as Gemini CLI does, in any case.
type configSwitches struct {
	off           map[string]string // by server, the setting that names it
	allowLists    []allowList
	deniedTools   map[string][]string // by server, as Claude Code writes its name
	excludedTools []string            // of any server, bare or as mcp_SERVER_TOOL
}

// An allowList switches off every server that is not in it.
type allowList struct {
	setting string
	names   map[string]bool
}

func foldName(name string) string { return strings.ToLower(strings.TrimSpace(name)) }

// whyOff returns the setting that switches an entry off, or "".
func (s *configSwitches) whyOff(entry configNode) string {
	switch {
	case entry.get("disabled").kind() == 't':
		return "disabled"
	case entry.get("enabled").kind() == 'f':
		return "enabled"
	}
	for _, list := range s.allowLists {
		if !list.names[foldName(entry.name)] {
			return list.setting
		}
	}
	return cmp.Or(s.off[foldName(entry.name)], s.off[foldName(nameInRules(entry.name))])
}

// nameInRules is a server's name as it stands in Claude Code's permissions.
func nameInRules(server string) string { return unsafeInName.ReplaceAllString(server, "_") }

// toolsOff returns the tools of a server that are switched off.
func (s *configSwitches) toolsOff(server string) []string {
	tools := slices.Clone(s.deniedTools[nameInRules(server)])
	for _, tool := range s.excludedTools {
		tools = append(tools, strings.TrimPrefix(tool, "mcp_"+server+"_"))
	}
	return tools
}

// switches reads the configuration and its host's other files. One that cannot be
// read is an error, since nobody could tell what it switches off.
func (r *configReader) switches(root configNode) (*configSwitches, error) {
	s := &configSwitches{off: map[string]string{}, deniedTools: map[string][]string{}}
	if err := errors.Join(s.read(root, ""), s.read(r.project(root), "")); err != nil {
		return nil, err
	}
	for _, path := range r.otherFiles() {
		data, err := r.readFile(path)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || path == r.path {
			continue
		}
		var settings configNode
		if err == nil {
			settings, err = parseConfigJSON(data)
		}
		if err == nil {
			err = errors.Join(s.read(settings, " in "+path), s.read(r.project(settings), " in "+path))
		}
		if err != nil {
			return nil, fmt.Errorf("reading which servers %s switches off: %w", path, err)
		}
		if filepath.Base(path) == geminiEnablement {
			for _, server := range settings.members() {
				if server.get("enabled").kind() == 'f' {
					s.off[foldName(server.name)] = path
				}
			}
		}
	}
	return s, nil
}

// geminiEnablement is where "gemini mcp disable" writes.
const geminiEnablement = "mcp-server-enablement.json"

// otherFiles returns the files that can switch off the servers of this one.
func (r *configReader) otherFiles() (paths []string) {
	add := func(dir string, names ...string) {
		for _, name := range names {
			if dir != "" {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	switch name := filepath.Base(r.path); {
	case name == ".mcp.json", name == ".claude.json":
		add(r.home, ".claude.json", ".claude/settings.json")
		add(r.workspace, ".claude/settings.json", ".claude/settings.local.json")
	case filepath.Base(filepath.Dir(r.path)) == ".gemini":
		add(r.home, ".gemini/settings.json", ".gemini/"+geminiEnablement)
		add(r.workspace, ".gemini/settings.json")
	}
	return paths
}

// read adds the switches among settings. where, such as " in FILE", follows each one's name in the log.
func (s *configSwitches) read(settings configNode, where string) error {
	var errs []error
	list := func(setting string) (names []string) {
		errs = append(errs, settings.get(strings.Split(setting, ".")...).decode(&names))
		return names
	}
	for _, setting := range []string{"mcp.excluded", "excludeMCPServers", "disabledMcpServers", "disabledMcpjsonServers"} {
		for _, name := range list(setting) {
			s.off[foldName(name)] = setting + where
		}
	}
	for _, setting := range []string{"mcp.allowed", "allowMCPServers"} {
		if names := list(setting); names != nil {
			allowed := allowList{setting + where, map[string]bool{}}
			for _, name := range names {
				allowed.names[foldName(name)] = true
			}
			s.allowLists = append(s.allowLists, allowed)
		}
	}
	s.excludedTools = slices.Concat(s.excludedTools, list("tools.exclude"), list("excludeTools"))
	// Claude Code's rules are mcp__SERVER and mcp__SERVER__TOOL.
	for _, rule := range list("permissions.deny") {
		rule, isMCP := strings.CutPrefix(rule, "mcp__")
		switch server, tool, _ := strings.Cut(rule, "__"); {
		case !isMCP:
		case server == "*":
			s.allowLists = append(s.allowLists, allowList{setting: "permissions.deny" + where})
		case tool == "" || tool == "*":
			s.off[foldName(server)] = "permissions.deny" + where
		default:
			s.deniedTools[server] = append(s.deniedTools[server], tool)
		}
	}
	return errors.Join(errs...)
}
