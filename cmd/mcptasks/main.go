// Command mcptasks migrates and inspects a database of tasks, serves the
// operators' page, and calls the tools of any MCP server. Run "mcptasks help".
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"
)

// An app is what every command shares.
type app struct {
	in *input
	// Results go to out, and all else to log. Neither lets an escape code through.
	out, log io.Writer
	json     bool

	screen    *screen // beneath log
	interrupt func()  // does what Ctrl-C does
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second interrupt kills

	hide := hidePasswords(append([]string{os.Getenv(envDB), os.Getenv(envBus)}, os.Args[1:]...))
	stderr := &screen{file: os.Stderr}
	a := &app{
		in:  newInput(os.Stdin, os.Stderr),
		out: filtered{os.Stdout, plain},
		log: filtered{stderr, func(s string) string { return plain(hide(s)) }},

		screen:    stderr,
		interrupt: stop,
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(a.log, &slog.HandlerOptions{Level: slog.LevelWarn})))
	os.Exit(int(a.run(ctx)))
}

func (a *app) run(ctx context.Context) exitCode {
	root := a.rootCommand()
	// Whatever fails before a command starts its work is a fault of the command line.
	started := false
	root.PersistentPreRun = func(*cobra.Command, []string) { started = true }

	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitOK
	}
	code := exitCodeOf(err)
	switch {
	case !started:
		code = exitUsage
	case ctx.Err() != nil:
		code = exitInterrupted
	}
	fmt.Fprintf(a.log, "mcptasks: %v\n", err)
	if resumable, ok := errors.AsType[resumableError](err); ok {
		a.noteResume("The task was not cancelled. Resume with:", resumable.command)
	}
	if code == exitUsage {
		fmt.Fprintf(a.log, "Run '%s --help' for usage.\n", cmd.CommandPath())
	}
	return code
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "mcptasks",
		Short:         "Run and inspect durable MCP tasks",
		Long:          "Migrate and inspect a database of MCP tasks, or call the tools of any MCP server.\n\n" + exitHelp,
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetErr(a.log)
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print the result as JSON")

	group := func(id, title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: id, Title: title})
		for _, c := range commands {
			c.GroupID = id
			root.AddCommand(c)
		}
	}
	group("database", "On a database:", a.migrateCommand(), a.statsCommand(), a.purgeCommand(), a.uiCommand())
	group("either", "On a database, or as a client:",
		a.orOnServer(a.listCommand(), listOnServerHelp, a.listOnServer, "limit", "status"),
		a.orOnServer(a.showCommand(), taskOnServerHelp, a.showOnServer, "payloads"),
		a.orOnServer(a.cancelCommand(), taskOnServerHelp, a.cancelOnServer))
	group("client", "As a client of a server:", a.toolsCommand(), a.callCommand(), a.waitCommand())
	group("proxy", "In front of a server:", a.proxyCommand())
	root.CompletionOptions.SetDefaultShellCompDirective(cobra.ShellCompDirectiveNoFileComp)
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
