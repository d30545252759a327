package redisbus_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"

	"github.com/mcptasks/mcptasks/signalbus/redisbus"
)

// A host usually only passes the bus to its store, which makes these calls.
func Example() {
	client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
	defer client.Close()
	bus := redisbus.New(client, &redisbus.Options{Prefix: "deployer:"})

	woken := make(chan string, 10)
	subscription := bus.Subscribe(func(topic string) { woken <- topic })
	defer subscription.Close()
	subscription.Add("task_1")
	fmt.Println("listening to", <-woken)

	if err := bus.Publish(context.Background(), "task_1"); err != nil {
		log.Print(err)
		return
	}
	fmt.Println("signal on", <-woken)
}
