package proxy

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcptasks/mcptasks/taskclient"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

const listTool = "list_task_handles"

// ownTools are the proxy's. The runtime adds the first two.
var ownTools = []string{"wait_for_task", "cancel_task", listTool}

// clashPrefix goes before an upstream's tool that has the name of one of ownTools.
const clashPrefix = "upstream_"

func clashes(name string) bool {
	for strings.HasPrefix(name, clashPrefix) { // or a renamed tool could take the name of another
		name = name[len(clashPrefix):]
	}
	return slices.Contains(ownTools, name)
}

// routeTool is route for a tool, which may have been renamed or switched off.
func routeTool(links []*link, name string) (_ *link, own string) {
	if clashes(name) {
		name = strings.TrimPrefix(name, clashPrefix)
	}
	if l, own := route(links, name); l != nil && l.tools.Keeps(own) {
		return l, own
	}
	return nil, ""
}

// anyObject is the schema of the server's own record of a tool. Hosts get the upstream's
// schema, and the upstream checks the arguments.
var anyObject = json.RawMessage(`{"type":"object"}`)

// maxTools bounds the names that a user can have registered by calling tools that do not exist.
const maxTools = 10_000

// register makes the calls of a tool pass through the runtime.
func (u *user) register(name string) {
	u.registering.Lock()
	defer u.registering.Unlock()
	if u.registered[name] || len(u.registered) >= maxTools || name == "" || slices.Contains(ownTools, name) || taskstore.ValidateNames(name) != nil {
		return
	}
	u.registered[name] = true
	// Every interrupted call comes back to callTool, which alone can tell whether it may go on.
	taskserver.AddRawTool(u.tasks, u.server, &mcp.Tool{Name: name, InputSchema: anyObject}, u.callTool,
		&taskserver.ToolOptions{After: u.opts.After, Rerunnable: true})
}

func (u *user) addOwnTools() {
	tool := &mcp.Tool{
		Name: listTool, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: true},
		Description: "Lists the handles of the user's long tool calls, newest first, from this conversation and earlier ones. " +
			"Use it when you have lost a handle for wait_for_task.",
		InputSchema: json.RawMessage(`{"type":"object","properties":{"cursor":{"type":"string","description":"Where to go on from, as the last reply said."}}}`),
	}
	// The runtime adds its tools with the server's first task tool. This one is then made plain.
	taskserver.AddRawTool(u.tasks, u.server, tool, u.listHandles, nil)
	u.server.AddTool(tool, u.listHandles)
}

func (u *user) listHandles(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	var in struct {
		Cursor string `json:"cursor"`
	}
	res := new(mcp.CallToolResult)
	if len(req.Params.Arguments) > 0 && json.Unmarshal(req.Params.Arguments, &in) != nil {
		res.SetError(fmt.Errorf("the cursor of %s must be a string", listTool))
		return res, nil
	}
	text, err := describeTasks(ctx, u.ownTasks(ctx), strings.TrimSpace(in.Cursor))
	if err != nil {
		u.opts.Logger.Warn("mcptasks: a user's tasks could not be listed", "error", err) // which may name the database
		res.SetError(fmt.Errorf("the calls could not be listed; try %s again with no cursor", listTool))
		return res, nil
	}
	res.Content = []mcp.Content{&mcp.TextContent{Text: text}}
	return res, nil
}

// describeTasks returns a page of tasks for a model, with enough of their arguments to tell them apart.
func describeTasks(ctx context.Context, own *taskserver.CallerTasks, cursor string) (string, error) {
	tasks, next, err := own.List(ctx, cursor)
	if err != nil {
		return "", err
	}
	var text strings.Builder
	for _, t := range tasks {
		arguments, err := own.Arguments(ctx, t.ID)
		if errors.Is(err, taskserver.ErrNotFound) { // it has just expired
			continue
		} else if err != nil {
			return "", err
		}
		start := strings.Join(strings.Fields(fmt.Sprintf("%.200s", arguments)), " ")
		fmt.Fprintf(&text, "%s: %s, a task since %s, %s, called with %s\n", t.ID, t.Tool, t.CreatedAt.UTC().Format(time.RFC3339), t.Status, cmp.Or(start, "{}"))
	}
	switch {
	case len(tasks) == 0:
		text.WriteString("There are no long calls. Any from before a change to the server's command or environment " +
			"are kept apart, unless the proxy is always given the same --service.")
	case next != "":
		fmt.Fprintf(&text, "There are more, from the cursor %s", next)
	default:
		text.WriteString("Each line starts with a handle. Call wait_for_task with one for its result.")
	}
	return text.String(), nil
}

// listTools returns the upstreams' tools as they list them now, in one page, and then the proxy's.
func (u *user) listTools(ctx context.Context, links []*link, req mcp.Request, next mcp.MethodHandler) (mcp.Result, error) {
	lists, err := gather(ctx, links, func(can *mcp.ServerCapabilities) bool { return can.Tools != nil }, func(l *link) ([]*mcp.Tool, error) {
		r, end := l.begin(ctx, req, nil)
		defer end()
		tools, err := l.listTools(r)
		return tools, l.forHost(ctx, err)
	})
	if err != nil {
		return nil, err
	}
	res := &mcp.ListToolsResult{Tools: append([]*mcp.Tool{}, slices.Concat(lists...)...), Cacheable: private(mcp.Cacheable{})}
	for _, tool := range res.Tools {
		u.register(tool.Name)
	}
	if declaresTasks(req) {
		return res, nil
	}
	all := &mcp.ListToolsRequest{Session: req.GetSession().(*mcp.ServerSession), Params: new(mcp.ListToolsParams), Extra: req.GetExtra()}
	registered, err := next(ctx, "tools/list", all)
	if err != nil {
		return nil, err
	}
	for _, tool := range registered.(*mcp.ListToolsResult).Tools {
		if slices.Contains(ownTools, tool.Name) {
			res.Tools = append(res.Tools, tool)
		}
	}
	return res, nil
}

// declaresTasks reports whether the host has the tasks extension, and so no use for handles.
func declaresTasks(req mcp.Request) bool {
	capabilities, _ := metaOf(req)[mcp.MetaKeyClientCapabilities].(map[string]any)
	extensions, _ := capabilities["extensions"].(map[string]any)
	return extensions[tasksExtension] != nil
}

// listTools returns the upstream's tools under the names that hosts see.
func (l *link) listTools(r *request) (tools []*mcp.Tool, _ error) {
	readOnly := map[string]bool{}
	err := l.with(r.ctx, func(ctx context.Context, s *taskclient.Session) error {
		return eachPage(func(cursor string) (string, error) {
			page, err := s.ListToolsRaw(ctx, &mcp.ListToolsParams{Meta: r.prepare(ctx, s), Cursor: cursor})
			if err != nil {
				return "", err
			}
			for _, tool := range withoutNil(page.Tools) {
				if !l.tools.Keeps(tool.Name) {
					continue
				}
				readOnly[tool.Name] = tool.Annotations != nil && tool.Annotations.ReadOnlyHint
				if tool.Name, tool.Meta = l.prefix+tool.Name, passedOn(tool.Meta); clashes(tool.Name) {
					tool.Name = clashPrefix + tool.Name
				}
				tools = append(tools, tool)
			}
			return page.NextCursor, nil
		})
	})
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.readOnly = readOnly
	return tools, nil
}

// isReadOnly asks the upstream if it has not listed its tools since they last changed.
func (l *link) isReadOnly(r *request, tool string) (bool, error) {
	l.mu.Lock()
	readOnly, known := l.readOnly[tool]
	l.mu.Unlock()
	if known {
		return readOnly, nil
	}
	_, err := l.listTools(r)
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.readOnly[tool], err
}
