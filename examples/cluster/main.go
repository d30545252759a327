// Command cluster shows tasks outliving a node. It starts Postgres, Redis, three
// nodes and a round-robin proxy on loopback, starts work on every node, kills one,
// and prints what became of each task.
//
//	go run ./examples/cluster
//
// It needs PostgreSQL and redis-server installed, and leaves nothing behind.
// node.go is the part to copy.
package main

import (
	"context"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/signal"
	"syscall"

	"github.com/mcptasks/mcptasks/internal/faultrun/fleet"
	"github.com/mcptasks/mcptasks/internal/testkit/localserver"
)

const nodes = 3

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if fleet.Name() != "" { // each node is a copy of this program
		err = serveNode(ctx, fleet.Name(), os.Getenv("DATABASE_URL"), os.Getenv("REDIS_URL"), fleet.Listen)
	} else {
		err = run(ctx, os.Stdout)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "cluster:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	postgres, err := localserver.Postgres(ctx)
	if err != nil {
		return err
	}
	defer postgres.Stop()
	redis, err := localserver.Redis(ctx)
	if err != nil {
		return err
	}
	defer redis.Stop()

	cluster := fleet.New(nodes)
	proxy := httptest.NewServer(cluster)
	defer proxy.Close()
	defer cluster.Stop()
	for i := range nodes {
		if err := cluster.Start(i, fmt.Sprint("node", i+1), os.Stderr, "DATABASE_URL="+postgres.URL, "REDIS_URL="+redis.URL); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "Postgres, Redis and %d nodes are up, behind %s\n", nodes, proxy.URL)
	return tour(ctx, out, proxy.URL, cluster.Node(0))
}
