package subscriber

import (
	"log/slog"
	"sync"
	"time"
)

// An outageLog logs once when the first shard goes down, and once when the
// last is back.
type outageLog struct {
	name   string
	logger *slog.Logger

	mu         sync.Mutex
	downShards map[int]bool
	since      time.Time
}

func (o *outageLog) down(shard int, cause error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if len(o.downShards) == 0 {
		o.downShards, o.since = map[int]bool{}, time.Now()
		o.logger.Warn(o.name+": not receiving signals; waiters poll until it reconnects", "error", cause)
	}
	o.downShards[shard] = true
}

func (o *outageLog) up(shard int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.downShards[shard] {
		return
	}
	delete(o.downShards, shard)
	if len(o.downShards) == 0 {
		o.logger.Info(o.name+": receiving signals again", "outage", time.Since(o.since).Round(time.Millisecond))
	}
}
