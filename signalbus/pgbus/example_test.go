package pgbus_test

import (
	"context"
	"log"

	"github.com/mcptasks/mcptasks/signalbus/pgbus"
)

func ExampleNew() {
	// The database's own address, even if the host's pool goes through PgBouncer.
	bus, err := pgbus.New("postgres://app@localhost:5432/app", nil)
	if err != nil {
		log.Fatal(err)
	}
	defer bus.Close()

	// A host usually only passes the bus to its store, which publishes like this.
	if err := bus.Publish(context.Background(), "task_1"); err != nil {
		log.Print(err)
	}
}
