package main

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/agenttools"
	"github.com/mcptasks/mcptasks/proxy"
	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
)

const proxyHelp = `Stand in front of an MCP server, and make its long calls tasks that a host can come back to.
A host without tasks gets a handle, and the tools wait_for_task, cancel_task and list_task_handles.

` + serverHelp + `
  --config FILE                all its entries, each under its name as a prefix

It serves on stdio, or with --listen on HTTP. Work in a child ends when the host kills the
proxy: to outlive a host, run the proxy yourself with --listen.`

const proxyExamples = `  mcptasks proxy -- npx -y some-slow-server
  mcptasks proxy https://example.com/mcp
  mcptasks proxy --listen localhost:8080 --config mcp.json`

type proxyFlags struct {
	*serverFlags
	*database
	listen  listenFlags
	service string
	options proxy.Options
	tasks   taskserver.Options
}

func (a *app) proxyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "proxy [URL | -- COMMAND [ARGUMENT...]]", Short: "Give any MCP server durable tasks",
		Long: proxyHelp, Example: proxyExamples,
	}
	f, flags := &proxyFlags{serverFlags: addServerFlags(cmd), database: databaseFlags(cmd)}, cmd.Flags()
	flags.DurationVar(&f.options.After, "after", proxy.DefaultAfter, "make a call a task once it has run this long; keep it under the host's timeout")
	flags.StringSliceVar(&f.options.Rerun, "rerun", nil, "`tools` that are safe to run again after an interruption, besides read-only ones")
	flags.StringVar(&f.service, "service", "", "keep tasks under this `name`, and not one made from the server's command, directory and environment")
	flags.DurationVar(&f.tasks.Retention, "retention", 24*time.Hour, "keep a finished task this long")
	flags.DurationVar(&f.tasks.Lease, "lease", 30*time.Second, "take up the tasks of a proxy that has been silent this long")
	flags.IntVar(&f.options.MaxUsers, "max-users", proxy.DefaultMaxUsers, "with --listen, how many users may have a child or a session with the server at once")
	flags.DurationVar(&f.options.IdleTimeout, "idle-timeout", proxy.DefaultIdleTimeout, "with --listen, end the child or session of a user who has been idle this long")
	f.listen.define(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		targets, rest, err := f.targets(cmd, args)
		switch o := &f.options; {
		case err != nil:
			return err
		case len(rest) > 0:
			return usagef("the proxy takes one server: put -- before a command and its arguments")
		case min(o.After, o.IdleTimeout, f.tasks.Retention) <= 0 || o.MaxUsers <= 0 || f.tasks.Lease < 100*time.Millisecond:
			return usagef("--after, --retention, --max-users and --idle-timeout must be above zero, and --lease at least 100ms")
		}
		return a.runProxy(cmd.Context(), f, targets)
	}
	return cmd
}

func (a *app) runProxy(ctx context.Context, f *proxyFlags, targets []*target) error {
	// A write to a host that has gone must fail, and not kill the proxy before it has stored its tasks.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// The heap is so small that the collector would run every hundred calls. This is never touched, and
	// makes that rarer for a fixed cost in memory, where a higher GOGC would multiply a large heap too.
	ballast := make([]byte, 8<<20)
	defer runtime.KeepAlive(ballast)
	if err := f.listen.check(); err != nil {
		return err
	}
	servers, err := f.upstreams(targets)
	if err != nil {
		return err
	}
	service, err := f.serviceName(servers)
	if err != nil {
		return err
	}
	for i, tool := range f.options.Rerun {
		f.options.Rerun[i] = strings.TrimSpace(tool)
	}
	f.options.Tasks, f.options.Upstream = &f.tasks, f.sessionOptions(slog.New(slog.NewTextHandler(a.log, nil)))
	return f.withOwnStore(ctx, func(store taskstore.TaskStore) error {
		p, err := proxy.New(service, store, servers, &f.options)
		if err != nil {
			return err
		}
		if f.listen.address != "" {
			return a.serveProxy(ctx, p, &f.listen)
		}
		if err := p.Start(ctx); err != nil {
			return err
		}
		if err = p.Run(ctx, &mcp.StdioTransport{}); ctx.Err() != nil {
			err = nil // it was asked to stop
		}
		// A host kills what has not exited within a second or two, so there is no time for calls to finish.
		return errors.Join(err, drain(p, 0))
	})
}

func drain(p *proxy.Proxy, grace time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	return p.Shutdown(ctx)
}

// envFronted lists the configuration files that this process is a child of a proxy for.
const envFronted = "MCPTASKS_PROXY_FOR"

// upstreams returns the servers by prefix. A file may list the proxy that fronts it, which must
// not start copies of itself for ever.
func (f *proxyFlags) upstreams(targets []*target) (map[string]agenttools.Server, error) {
	fronted := filepath.SplitList(os.Getenv(envFronted))
	if f.config != "" {
		file, err := filepath.Abs(f.config)
		if err != nil {
			return nil, err
		}
		mark := url.QueryEscape(file + "#" + f.server) // a path may hold the list's separator
		if slices.Contains(fronted, mark) {
			return nil, errors.New("this entry of the configuration is the proxy that fronts it, so it is left out")
		}
		fronted = append(fronted, mark)
	}
	servers := map[string]agenttools.Server{}
	for _, t := range targets {
		if command, ok := t.server.(*agenttools.Command); ok {
			if command.Stderr = os.Stderr; command.Env == nil {
				command.Env = map[string]string{}
			}
			command.Env[envFronted] = strings.Join(fronted, string(filepath.ListSeparator))
		}
		if f.config != "" && f.server == "" {
			servers[t.entry] = t.server
		} else {
			servers[""] = t.server
		}
	}
	return servers, nil
}
