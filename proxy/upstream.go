package proxy

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/mcptasks/mcptasks/agenttools"
)

// An upstream is a server behind the proxy.
type upstream struct {
	name   string
	prefix string // of its tools and prompts
	server agenttools.Server
	tools  agenttools.ToolFilter
}

// notInPrefix includes "_", which ends a prefix, so that no prefix starts with another.
var notInPrefix = regexp.MustCompile(`[^A-Za-z0-9-]+`)

func newUpstreams(servers map[string]agenttools.Server) (upstreams []upstream, _ error) {
	if _, unnamed := servers[""]; len(servers) == 0 || unnamed && len(servers) > 1 {
		return nil, errors.New("give one server, or several that each have a name")
	}
	taken := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		up := upstream{name: "upstream", server: servers[name]}
		if name != "" {
			up.name, up.prefix = name, notInPrefix.ReplaceAllString(name, "-")+"_"
		}
		if other, ok := taken[up.prefix]; ok {
			return nil, fmt.Errorf("the servers %q and %q would both have the prefix %s: rename one", other, name, up.prefix)
		}
		taken[up.prefix] = name
		switch server := up.server.(type) {
		case *agenttools.HTTP:
			up.tools = server.Tools
		case *agenttools.Command:
			up.tools = server.Tools
		case agenttools.TransportFunc:
		default:
			return nil, fmt.Errorf("server %q is a %T, and must be one that each user can have a connection to", up.name, server)
		}
		upstreams = append(upstreams, up)
	}
	return upstreams, nil
}
