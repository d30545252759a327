package bustest_test

import (
	"crypto/rand"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/mcptasks/mcptasks/signalbus"
	"github.com/mcptasks/mcptasks/signalbus/bustest"
	"github.com/mcptasks/mcptasks/signalbus/redisbus"
)

func ExampleRun() {
	// The body of your func TestBus(t *testing.T).
	_ = func(t *testing.T) {
		bustest.Run(t, func(t *testing.T) bustest.Fixture {
			client := redis.NewClient(&redis.Options{Addr: "localhost:6379"})
			t.Cleanup(func() { client.Close() })
			options := &redisbus.Options{Prefix: rand.Text()}
			return bustest.Fixture{NewBus: func() signalbus.Bus { return redisbus.New(client, options) }}
		})
	}
}
