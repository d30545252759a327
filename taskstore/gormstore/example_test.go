package gormstore_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"gorm.io/driver/sqlite"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/migrations"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

func Example() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)

	ctx := context.Background()
	db, err := gorm.Open(sqlite.Open(filepath.Join(dir, "tasks.db")))
	if err != nil {
		log.Fatal(err)
	}
	if err := migrations.Up(ctx, db, nil); err != nil {
		log.Fatal(err)
	}
	store, err := gormstore.New(db, nil)
	if err != nil {
		log.Fatal(err)
	}

	// A host now hands the store to taskserver, which makes calls like these.
	alice, _ := taskstore.User("alice")
	bob, _ := taskstore.User("bob")
	task, err := store.Create(ctx, taskstore.NewTask{
		ID: taskstore.NewID(), Service: "deployer", Owner: alice, Tool: "deploy",
		Retention: time.Hour, MaxAge: time.Hour, MaxUnfinished: 10,
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(task.Status)
	_, err = store.Get(ctx, taskstore.OwnedBy("deployer", bob), task.ID)
	fmt.Println(err)
	// Output:
	// working
	// task not found
}
