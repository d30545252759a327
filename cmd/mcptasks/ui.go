package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/mcptasks/mcptasks/admin"
	"github.com/mcptasks/mcptasks/taskstore"
)

func (a *app) uiCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Serve the operators' page on loopback",
		Long: `Serve the operators' page on loopback, until Ctrl-C.

The URL that it prints holds a new secret, which keeps out the machine's other
users. From another machine, forward the port: ssh -L PORT:127.0.0.1:PORT.`,
		Args: cobra.NoArgs,
	}
	d := databaseFlags(cmd)
	port := cmd.Flags().Uint16("port", 0, "the port to listen on (default any free one)")
	readOnly := cmd.Flags().Bool("read-only", false, "do not offer to cancel tasks")
	payloads := payloadsFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return d.withStore(cmd.Context(), func(store taskstore.TaskStore) error {
			return a.serveUI(cmd.Context(), store, *port, admin.Access{View: true, Cancel: !*readOnly, Payloads: *payloads})
		})
	}
	return cmd
}

func (a *app) serveUI(ctx context.Context, store taskstore.TaskStore, port uint16, access admin.Access) error {
	// In the path and not a cookie, which every port of localhost would be sent.
	secretPath := "/" + rand.Text() + "/"
	handler, err := admin.New(store, func(r *http.Request) admin.Access {
		if subtle.ConstantTimeCompare([]byte(r.URL.Path), []byte(secretPath)) == 1 {
			return access
		}
		return admin.Access{}
	}, nil)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(int(port))))
	if err != nil {
		return fmt.Errorf("%w: choose another --port", err)
	}
	defer listener.Close()
	address := struct {
		URL string `json:"url"`
	}{"http://" + listener.Addr().String() + secretPath}
	if err := a.print(address, func(p *page) { p.printf("%s\n", address.URL) }); err != nil {
		return err
	}
	a.notef("Open that URL. Ctrl-C stops the page.")

	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}
