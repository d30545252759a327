package agenttools

import (
	"path"
	"slices"
)

// A ToolFilter narrows a server's tools before [Options] does. Unlike Options, it
// may name tools that the server lacks, as hosts' configuration files often do.
type ToolFilter struct {
	// Include keeps only these tools. Nil keeps all, and an empty list none.
	Include []string
	// Exclude leaves these out, whatever Include says. A * matches any run of characters but /.
	Exclude []string
}

// Keeps reports whether the tool of that name passes the filter.
func (f ToolFilter) Keeps(name string) bool {
	excluded := slices.ContainsFunc(f.Exclude, func(pattern string) bool {
		matched, _ := path.Match(pattern, name) // a malformed pattern is only a name
		return matched || pattern == name
	})
	return !excluded && (f.Include == nil || slices.Contains(f.Include, name))
}

// keeps reports whether a tool passes the server's filter and the options.
func (c *Collection) keeps(t *Tool) bool {
	var own ToolFilter
	switch server := c.server.(type) {
	case *HTTP:
		own = server.Tools
	case *Command:
		own = server.Tools
	}
	chosen := ToolFilter{Include: c.opts.Select, Exclude: c.opts.Exclude}
	return own.Keeps(t.Source.Name) && chosen.Keeps(t.Source.Name) && (c.opts.Filter == nil || c.opts.Filter(t))
}
