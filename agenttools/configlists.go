package agenttools

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/tailscale/hujson"
)

var (
	// listNames hold a list of servers. They are in lower case.
	listNames = []string{"mcpservers", "servers", "mcp.servers"}
	// listHolders are the keys under which VS Code's settings, workspaces and dev containers nest that list.
	listHolders = []string{"mcp", "settings", "customizations", "vscode"}
)

func isEntry(n configNode) bool { return n.has("command", "url", "serverUrl", "httpUrl") }

// isComment reports whether n is a note such as "//": "..." or "$schema": "...".
func isComment(n configNode) bool { return n.kind() == '"' && strings.IndexAny(n.name, "_/$#") == 0 }

// entries returns the entries of the servers that apply, and logs those that it leaves out.
func (r *configReader) entries(root configNode) ([]configNode, error) {
	top := slices.DeleteFunc(root.members(), isComment)
	entries, strays, found, err := findLists(top, 0)
	if err != nil {
		return nil, err
	}
	flat := !slices.ContainsFunc(top, func(n configNode) bool { return n.kind() != '{' }) && slices.ContainsFunc(top, isEntry)
	switch {
	case found || root.has("projects"):
	case flat: // as in the .mcp.json of a Claude Code plugin
		return top, nil
	case isEntry(root):
		return nil, errors.New(`the server needs a name: write {"mcpServers": {"NAME": ...}} round it`)
	case len(strays) > 0:
		return nil, fmt.Errorf(`the configuration has no "mcpServers" or "servers" object, though %q look like servers`, strays)
	}
	if root.get("mcp").has("serverCommand") {
		strays = append(strays, "mcp.serverCommand")
	}
	if len(strays) > 0 {
		r.log.Warn(`what looks like an MCP server is outside "mcpServers" and "servers", and is left out`, "keys", strays)
	}

	// In ~/.claude.json, a project's servers replace the user's of the same name.
	own := r.project(root)
	for _, project := range root.get("projects").members() {
		local, _, _, err := findLists(project.members(), 0)
		switch {
		case project.name != own.name:
			for _, entry := range local {
				r.log.Info("an MCP server belongs to another project than ConfigOptions.Workspace, and is left out", "mcp_server", entry.name, "project", project.name)
			}
		case err != nil:
			return nil, fmt.Errorf("project %q: %w", project.name, err)
		default:
			replaced := map[string]bool{}
			for _, entry := range local {
				replaced[entry.name] = true
			}
			entries = append(slices.DeleteFunc(entries, func(n configNode) bool { return replaced[n.name] }), local...)
		}
	}
	if !found && len(entries) == 0 {
		r.log.Warn(`the configuration has no "mcpServers" or "servers" object, and so no MCP servers`)
	}
	return entries, nil
}

// findLists returns the entries of every list among members, and the keys of what
// looks like an entry and is in none.
func findLists(members []configNode, depth int) (entries []configNode, strays []string, found bool, err error) {
	for _, m := range members {
		switch name := strings.ToLower(m.name); {
		case slices.Contains(listNames, name):
			if m.kind() != '{' && m.kind() != 'n' {
				return nil, nil, false, fmt.Errorf("%q must be an object with an entry for each server's name", m.name)
			}
			entries, found = append(entries, slices.DeleteFunc(m.members(), isComment)...), true
		case slices.Contains(listHolders, name) && !isEntry(m) && depth < len(listHolders):
			inner, innerStrays, innerFound, err := findLists(m.members(), depth+1)
			if err != nil {
				return nil, nil, false, err
			}
			entries, strays, found = append(entries, inner...), append(strays, innerStrays...), found || innerFound
		case isEntry(m) || slices.ContainsFunc(m.members(), isEntry):
			strays = append(strays, m.name)
		}
	}
	return entries, strays, found, nil
}

// project returns the workspace's part of ~/.claude.json. Claude Code files a
// folder inside a Git repository under the repository's root.
func (r *configReader) project(root configNode) configNode {
	projects := root.get("projects").members()
	if len(projects) == 0 {
		return configNode{}
	}
	folders := []string{r.workspace}
	if resolved, err := filepath.EvalSymlinks(r.workspace); err == nil {
		folders = append(folders, resolved)
	}
	for dir := folders[len(folders)-1]; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, ".git")); err == nil {
			folders = append(folders, dir)
			break
		}
	}
	for _, folder := range folders {
		if i := slices.IndexFunc(projects, func(p configNode) bool { return filepath.Clean(p.name) == folder }); i >= 0 {
			return projects[i]
		}
	}
	return configNode{}
}

// hasGeminiKeys recognizes Gemini CLI's settings away from their folder.
func hasGeminiKeys(root configNode, entries []configNode) bool {
	return root.get("mcp").has("allowed", "excluded") ||
		slices.ContainsFunc(entries, func(n configNode) bool { return n.has("httpUrl", "trust", "includeTools", "excludeTools") })
}

// inputDefaults returns the defaults of VS Code's inputs, by ID.
func inputDefaults(root configNode) map[string]string {
	defaults := map[string]string{}
	for _, inputs := range []configNode{root.get("inputs"), root.get("mcp", "inputs")} {
		list, _ := inputs.value.(*hujson.Array)
		if list == nil {
			continue
		}
		for _, element := range list.Elements {
			input := configNode{value: element.Value}
			id, _ := input.get("id").value.(hujson.Literal)
			if value, ok := input.get("default").value.(hujson.Literal); ok && value.Kind() != 'n' {
				defaults[id.String()] = value.String()
			}
		}
	}
	return defaults
}
