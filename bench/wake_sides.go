package main

import (
	"context"
	"net/http"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/redis/go-redis/v9"
	"gorm.io/gorm"

	"github.com/mcptasks/mcptasks/taskserver"
	"github.com/mcptasks/mcptasks/taskstore"
	"github.com/mcptasks/mcptasks/taskstore/gormstore"
)

const signalName, signalText = "approval", "go on"

// startWaitingNode starts a server on a new Postgres database, and opens that store here too.
func (l *lab) startWaitingNode(server, bus string) (connected []*caller, _ *gormstore.Store, _ error) {
	db, err := l.newDatabase(onPostgres)
	if err != nil {
		return nil, nil, err
	}
	spec := childSpec{Server: server, Database: db, Bus: bus}
	node, err := l.startChild(spec)
	if err != nil {
		return nil, nil, err
	}
	store, closeStore, err := spec.openStore()
	if err != nil {
		return nil, nil, err
	}
	l.later(closeStore)
	connected, err = l.dial(node, extension, callers)
	return connected, store, err
}

// ourAnswers answers tasks that wait in Elicit, beside many others that stay waiting.
func (l *lab) ourAnswers(bus string) (*wakeSide, error) {
	connected, store, err := l.startWaitingNode("ours", bus)
	if err != nil {
		return nil, err
	}
	if _, err := startMany(connected, *few, "ask"); err != nil {
		return nil, err
	}
	ctx, user := context.Background(), connected[0]
	owner, err := taskstore.User(user.user)
	scope := taskstore.OwnedBy(service, owner)
	answer := taskstore.Answer{Answers: map[int][]byte{1: []byte(`{"action":"accept","content":{"go":true}}`)}}
	return &wakeSide{
		series: series{name: "ours", unit: " ms"},
		begin: func() (string, error) {
			id, err := user.start("ask", usualArguments)
			if err == nil {
				_, err = user.await(id)
			}
			if err == nil {
				_, err = store.Get(ctx, scope, id) // as tasks/update does, to check the answer
			}
			return id, err
		},
		wake: func(id string) error {
			_, err := store.Update(ctx, scope, id, answer)
			return err
		},
		wokenAt: user.text,
	}, err
}

// ourSignals signals tasks that wait in Await, from a runtime that runs none.
func (l *lab) ourSignals(bus string) (*wakeSide, error) {
	connected, store, err := l.startWaitingNode("awaiter", bus)
	if err != nil {
		return nil, err
	}
	sender := taskserver.New(service, store, nil)
	return &wakeSide{
		series:  series{name: "ours", unit: " ms"},
		begin:   func() (string, error) { return connected[0].start("await", usualArguments) },
		wake:    func(id string) error { return sender.Signal(context.Background(), id, signalName, signalText) },
		wokenAt: connected[0].text,
	}, nil
}

// awaitServer has the tool "await", which returns when its signal came, in Unix nanoseconds.
func awaitServer(spec childSpec) (http.Handler, error) {
	store, _, err := spec.openStore()
	if err != nil {
		return nil, err
	}
	tasks, server := taskserver.New(service, store, nil), mcp.NewServer(implementation, nil)
	taskserver.AddRawTool(tasks, server, &mcp.Tool{Name: "await", InputSchema: anyObject},
		func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			got, err := taskserver.Await[string](ctx, signalName, time.Hour)
			woken := time.Now()
			return textResult(strconv.FormatInt(woken.UnixNano(), 10)), expect(signalText)(got, err)
		}, nil)
	return tasks.Handler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{JSONResponse: true}), tasks.Start(context.Background())
}

// bareWakes is the least that a wake through the database takes: this process commits one
// integer and publishes to Redis, and a bareWaiter reads the row.
func (l *lab) bareWakes(redisURL string) (*wakeSide, error) {
	db, err := l.newDatabase(onPostgres)
	if err != nil {
		return nil, err
	}
	_, pool, err := db.open(gorm.Config{})
	if err != nil {
		return nil, err
	}
	l.later(func() { _ = pool.Close() })
	if _, err := pool.Exec(`CREATE TABLE floor (id int PRIMARY KEY, n int); INSERT INTO floor VALUES (1, 0)`); err != nil {
		return nil, err
	}
	waiter, err := l.startChild(childSpec{Server: "bare waiter", Database: db, Bus: redisURL})
	if err != nil {
		return nil, err
	}
	connected, err := l.dial(waiter, extension, 1)
	if err != nil {
		return nil, err
	}
	options, err := redis.ParseURL(redisURL)
	if err != nil {
		return nil, err
	}
	client, begun := redis.NewClient(options), 0
	l.later(func() { _ = client.Close() })
	return &wakeSide{
		series: series{name: "one commit, one Redis hop and one read", unit: " ms"},
		begin:  func() (string, error) { begun++; return strconv.Itoa(begun), nil },
		wake: func(id string) error {
			if _, err := pool.Exec(`UPDATE floor SET n = $1 WHERE id = 1`, id); err != nil {
				return err
			}
			return client.Publish(context.Background(), "floor", id).Err()
		},
		wokenAt: func(string) (string, error) {
			_, err := connected[0].post("", "")
			return connected[0].body.String(), err
		},
	}, nil
}

// bareWaiter reads a row at each message. Each request takes the time at which the next read ended.
func bareWaiter(spec childSpec) (http.Handler, error) {
	_, pool, err := spec.Database.open(gorm.Config{})
	if err != nil {
		return nil, err
	}
	options, err := redis.ParseURL(spec.Bus)
	if err != nil {
		return nil, err
	}
	ctx, woken := context.Background(), make(chan string, wakeSamples)
	subscription := redis.NewClient(options).Subscribe(ctx, "floor")
	if _, err := subscription.Receive(ctx); err != nil { // its confirmation
		return nil, err
	}
	go func() {
		for {
			_, err := subscription.ReceiveMessage(ctx)
			if err == nil {
				err = pool.QueryRow(`SELECT n FROM floor WHERE id = 1`).Scan(new(int))
			}
			if err != nil {
				woken <- err.Error()
			} else {
				woken <- strconv.FormatInt(time.Now().UnixNano(), 10)
			}
		}
	}()
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte(<-woken)) }), nil
}
