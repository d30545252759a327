package agenttools

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/agenttools/internal/schema"
)

const (
	// maxListAge is when to list again anyway, in case a change notice was lost or never sent.
	maxListAge = time.Minute
	// maxPages stops a server that gives new cursors for ever.
	maxPages = 10_000
)

// A catalog is what one listing of a server gave.
type catalog struct {
	tools        Tools
	instructions string
	listedAt     time.Time
}

// Tools returns the collection's tools. It lists them on first use, and again
// after a reconnect, a [Collection.Refresh], or with [Options.FollowListChanges]
// a change. Call it before each model call.
func (c *Collection) Tools(ctx context.Context) (Tools, error) {
	cat, err := c.catalog(ctx)
	if err != nil {
		return nil, err
	}
	return slices.Clone(cat.tools), nil
}

// Refresh makes the next [Collection.Tools] list the server's tools again.
func (c *Collection) Refresh() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, u := range c.users {
		u.dropCatalog()
	}
}

func (c *Collection) catalog(ctx context.Context) (*catalog, error) {
	u, err := c.enter(ctx)
	if err != nil {
		return nil, err
	}
	defer c.leave(u)
	if err := u.listing.Lock(ctx); err != nil {
		return nil, err
	}
	defer u.listing.Unlock()
	c.mu.Lock()
	cat, changes := u.catalog, u.changes
	c.mu.Unlock()
	if cat != nil && (!c.opts.FollowListChanges || time.Since(cat.listedAt) < maxListAge) {
		return cat, nil
	}

	cat = &catalog{listedAt: time.Now()}
	var (
		listed []*mcp.Tool
		tasks  bool
	)
	err = c.use(ctx, func(ctx context.Context, conn *connection) (err error) {
		tasks = conn.supportsTasks()
		listed, err = c.list(ctx, conn.backend)
		cat.instructions = conn.instructions()
		return err
	})
	if isOutcome(err) {
		err = c.serverError(err)
	}
	if err != nil {
		return nil, err
	}
	if cat.tools, err = c.choose(listed, c.opts.Background && tasks); err != nil {
		return nil, fmt.Errorf("MCP server %q: %w", c.name, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if u.changes == changes { // or else the list changed while it was being read
		u.catalog = cat
	}
	return cat, nil
}

func (c *Collection) list(ctx context.Context, b *backend) ([]*mcp.Tool, error) {
	if b.session == nil {
		return b.funcs.list(), nil
	}
	ctx, cancel := context.WithTimeout(ctx, c.opts.ConnectTimeout)
	defer cancel()
	var tools []*mcp.Tool
	cursors := map[string]bool{}
	for cursor := ""; !cursors[cursor]; {
		if cursors[cursor] = true; len(cursors) > maxPages {
			return nil, fmt.Errorf("the list of tools has more than %d pages", maxPages)
		}
		page, err := b.session.ListTools(ctx, &mcp.ListToolsParams{Cursor: cursor})
		if offers := b.session.InitializeResult().Capabilities; isOutcome(err) && (offers == nil || offers.Tools == nil) {
			return nil, nil // it has only resources or prompts
		}
		if err != nil {
			return nil, fmt.Errorf("listing tools: %w", err)
		}
		tools, cursor = append(tools, page.Tools...), page.NextCursor
	}
	return tools, nil
}

// choose applies the options to the server's tools.
func (c *Collection) choose(listed []*mcp.Tool, background bool) (Tools, error) {
	var tools Tools
	seen := map[string]bool{}
	for _, source := range listed {
		if source == nil || seen[source.Name] { // pages can overlap
			continue
		}
		seen[source.Name] = true
		tool := c.newTool(source)
		if c.keeps(tool) {
			tools = append(tools, tool)
		}
	}
	if background {
		tools = append(tools, c.backgroundTools()...)
	}
	if err := c.checkOptions(slices.Sorted(maps.Keys(seen))); err != nil {
		return nil, err
	}
	return tools, checkClashes(tools)
}

func (c *Collection) newTool(source *mcp.Tool) *Tool {
	hints := source.Annotations
	if hints == nil {
		hints = &mcp.ToolAnnotations{}
	}
	name, renamed := c.opts.Rename[source.Name]
	if !renamed {
		name = source.Name
	}
	t := &Tool{
		Name: safeName(c.opts.Prefix + name), Description: source.Description,
		Kind: KindNone, Server: c.name, Source: source, collection: c,
	}
	t.Schema, t.aliases = schema.Safe(source.InputSchema)
	if t.Description == "" {
		t.Description = source.Title
	}
	if kind, ok := c.opts.Kinds[source.Name]; ok {
		t.Kind = kind
	} else if hints.ReadOnlyHint {
		t.Kind = KindRead
	}
	// Once a tool has needed approval it always will, whatever hints the server gives later.
	additive := hints.DestructiveHint != nil && !*hints.DestructiveHint
	if slices.Contains(c.opts.Approval.Tools, source.Name) || c.opts.Approval.Destructive && t.Kind != KindRead && !additive {
		c.listed.Store(source.Name, true)
	} else {
		c.listed.LoadOrStore(source.Name, false)
	}
	return t
}

func (c *Collection) checkOptions(available []string) error {
	var errs []error
	check := func(option string, names []string) {
		for _, name := range names {
			if _, ok := c.listed.Load(name); !ok {
				errs = append(errs, fmt.Errorf("option %s names %q, which is not among the server's tools: %q", option, name, available))
			}
		}
	}
	renamed, kinds := slices.Sorted(maps.Keys(c.opts.Rename)), slices.Sorted(maps.Keys(c.opts.Kinds))
	check("Select", c.opts.Select)
	check("Exclude", c.opts.Exclude)
	check("Approval.Tools", c.opts.Approval.Tools)
	check("Rename", renamed)
	check("Kinds", kinds)
	for _, name := range renamed {
		if to := c.opts.Rename[name]; to != safeName(to) {
			errs = append(errs, fmt.Errorf("option Rename gives %q the name %q, which providers refuse; try %q", name, to, safeName(to)))
		}
	}
	for _, name := range kinds {
		if kind := c.opts.Kinds[name]; kind != KindNone && kind != KindRead && kind != KindEdit {
			errs = append(errs, fmt.Errorf("option Kinds gives %q the unknown kind %q", name, kind))
		}
	}
	return errors.Join(errs...)
}
