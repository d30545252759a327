package redisbus_test

import (
	"context"
	"crypto/rand"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/mcptasks/mcptasks/internal/redislog"
	"github.com/mcptasks/mcptasks/internal/testkit/must"
	"github.com/mcptasks/mcptasks/internal/testkit/testenv"
	"github.com/mcptasks/mcptasks/signalbus"
	"github.com/mcptasks/mcptasks/signalbus/bustest"
	"github.com/mcptasks/mcptasks/signalbus/internal/logtest"
	"github.com/mcptasks/mcptasks/signalbus/redisbus"
)

func TestMain(m *testing.M) {
	redislog.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testenv.Main(m)
}

// shortHeartbeat is for tests that wait for a silent fault to be noticed.
const shortHeartbeat = 500 * time.Millisecond

// closing returns client, and closes it when the test ends.
func closing[C redis.UniversalClient](t testing.TB, client C) C {
	t.Cleanup(func() { client.Close() })
	return client
}

func connect(t testing.TB, url string) *redis.Client {
	t.Helper()
	options, err := redis.ParseURL(url)
	must.Succeed(t, err)
	return closing(t, redis.NewClient(options))
}

// eventually polls for a state of Redis, which announces none.
func eventually(t testing.TB, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !reached(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", what)
		}
	}
}

func fixture(t testing.TB, newClient func() redis.UniversalClient, options redisbus.Options) bustest.Fixture {
	options.Prefix, options.Logger = rand.Text(), logtest.ForSuite(t)
	if strings.HasSuffix(t.Name(), "Silence") {
		options.Heartbeat = shortHeartbeat
	}
	return bustest.Fixture{NewBus: func() signalbus.Bus { return redisbus.New(closing(t, newClient()), &options) }}
}

func TestStandalone(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"2", "3"} {
		t.Run("RESP"+protocol, func(t *testing.T) {
			t.Parallel()
			bustest.Run(t, func(t *testing.T) bustest.Fixture {
				url := testenv.Redis(t)
				proxy := testenv.Proxy(t, url)
				options, err := redis.ParseURL(proxy.Reroute(url))
				must.Succeed(t, err)
				options.Protocol = int(protocol[0] - '0')
				if strings.HasSuffix(t.Name(), "Silence") {
					options.ReadTimeout = shortHeartbeat
				}
				f := fixture(t, func() redis.UniversalClient { own := *options; return redis.NewClient(&own) }, redisbus.Options{})
				f.Cut, f.Blackhole, f.Restore, f.Strand = proxy.Cut, proxy.Blackhole, proxy.Restore, proxy.Strand
				return f
			})
		})
	}
}

func TestRing(t *testing.T) {
	t.Parallel()
	addrs := map[string]string{"a": testenv.OwnRedis(t).Addr, "b": testenv.OwnRedis(t).Addr}
	bustest.Run(t, func(t *testing.T) bustest.Fixture {
		return fixture(t, func() redis.UniversalClient { return redis.NewRing(&redis.RingOptions{Addrs: addrs}) }, redisbus.Options{})
	})
}

func TestCloseLeavesNoGoroutine(t *testing.T) {
	url := testenv.Redis(t)
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	client := connect(t, url)
	defer client.Close()
	bus := redisbus.New(client, &redisbus.Options{Prefix: rand.Text()})
	w := bustest.Watch(t, bus, "t")
	w.ExpectDelivery(bus, "t")
	w.Close()
}

func TestCrashAndRestart(t *testing.T) {
	t.Parallel()
	server := testenv.OwnRedis(t)
	logger, log := logtest.New()
	bus := redisbus.New(connect(t, server.URL), &redisbus.Options{Logger: logger})
	topics := bustest.Topics("t", 5000)
	w := bustest.Watch(t, bus, topics...)

	server.Crash()
	log.Next(t, "redisbus", logtest.Outage)
	must.Succeed(t, server.Restart(t.Context()))
	log.Next(t, logtest.Recovery)
	w.Expect(topics...)
	w.ExpectDelivery(bus, topics...)
}

func TestRedisSendsOnlyWhatIsWanted(t *testing.T) {
	t.Parallel()
	client := connect(t, testenv.OwnRedis(t).URL)
	receivers := func(channel string) int64 {
		n, err := client.Publish(t.Context(), channel, "").Result()
		must.Succeed(t, err)
		return n
	}
	w := bustest.Watch(t, redisbus.New(client, &redisbus.Options{Heartbeat: shortHeartbeat}), "kept", "removed")
	w.Remove("removed")
	eventually(t, "only the kept topic is subscribed", func() bool {
		return receivers("mcptasks:removed") == 0 && receivers("mcptasks:kept") == 1
	})
	if n := receivers("mcptasks:other") + receivers("other:kept"); n != 0 {
		t.Errorf("%d receivers of another topic or prefix", n)
	}
	w.Close()
	eventually(t, "Close has freed the connection", func() bool {
		return client.Do(t.Context(), "client", "list", "type", "pubsub").Val() == ""
	})
	must.Succeed(t, client.Ping(t.Context()).Err())
}

// A roundTripCounter counts round trips: reads that follow a write.
type roundTripCounter struct {
	net.Conn
	wrote bool
	trips *atomic.Int64
}

func (c *roundTripCounter) Write(p []byte) (int, error) { c.wrote = true; return c.Conn.Write(p) }

func (c *roundTripCounter) Read(p []byte) (int, error) {
	if c.wrote {
		c.wrote = false
		c.trips.Add(1)
	}
	return c.Conn.Read(p)
}

func TestBatchIsOneRoundTrip(t *testing.T) {
	t.Parallel()
	var trips atomic.Int64
	client := closing(t, redis.NewClient(&redis.Options{
		Addr: testenv.OwnRedis(t).Addr,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return &roundTripCounter{Conn: conn, trips: &trips}, err
		},
	}))
	bus, topics := redisbus.New(client, nil), bustest.Topics("t", 3000)
	if n := client.PoolStats().TotalConns; n != 0 {
		t.Errorf("New opened %d connections", n)
	}
	must.Succeed(t, bus.Publish(t.Context(), topics...))
	trips.Store(0)
	must.Succeed(t, bus.Publish(t.Context(), topics...))
	if n := trips.Load(); n != 1 {
		t.Errorf("%d round trips", n)
	}
}

func TestDocumentedACL(t *testing.T) {
	t.Parallel()
	server := testenv.OwnRedis(t, "user default off", "user app on >hunter2 &mcptasks:* +@pubsub +@connection")
	bus := redisbus.New(connect(t, "redis://app:hunter2@"+server.Addr), nil)
	bustest.Watch(t, bus, "t").ExpectDelivery(bus, "t")

	for _, test := range []struct{ password, prefix, want string }{
		{"hunter3", "", "WRONGPASS"},
		{"hunter2", "other:", "NOPERM"},
	} {
		logger, log := logtest.New()
		client := connect(t, "redis://app:"+test.password+"@"+server.Addr)
		bustest.Watch(t, redisbus.New(client, &redisbus.Options{Prefix: test.prefix, Logger: logger}))
		if line := log.Next(t, logtest.Outage, test.want); strings.Contains(line, "hunter") {
			t.Errorf("logged the password: %s", line)
		}
	}
}

func TestPublishRefusesBadTopic(t *testing.T) {
	t.Parallel()
	err := redisbus.New(connect(t, testenv.Redis(t)), nil).Publish(t.Context(), "good", "{bad}")
	if err == nil || !strings.Contains(err.Error(), `"{bad}"`) {
		t.Errorf("got %v, want an error that names the topic", err)
	}
}

func BenchmarkStandalone(b *testing.B) {
	url := testenv.Redis(b)
	bustest.Benchmark(b, bustest.Fixture{NewBus: func() signalbus.Bus { return redisbus.New(connect(b, url), nil) }})
}
