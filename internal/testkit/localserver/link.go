package localserver

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcptasks/mcptasks/internal/chans"
)

// A link is one client's connection through a Proxy.
type link struct {
	proxy  *Proxy
	target string
	ctx    context.Context
	drop   context.CancelFunc

	silent    atomic.Bool // it stays open, and passes nothing on
	loseReply atomic.Bool // it is to be dropped when the server next replies
}

// A chunk is data in flight. Queueing chunks keeps latency from limiting
// throughput.
type chunk struct {
	data []byte
	due  time.Time
}

// run carries data both ways until the link is dropped.
func (l *link) run(client, server net.Conn) {
	requests, replies := make(chan chunk, 256), make(chan chunk, 256)
	var pumps sync.WaitGroup
	pumps.Go(func() { l.read(client, requests) })
	pumps.Go(func() { l.read(server, replies) })
	pumps.Go(func() { l.write(server, requests, l.passRequest) })
	pumps.Go(func() { l.write(client, replies, l.passReply) })
	<-l.ctx.Done()
	client.Close()
	server.Close()
	pumps.Wait()
}

func (l *link) passRequest(request []byte) bool {
	if !l.loseReply.Load() && l.proxy.claimLoss(request) {
		l.loseReply.Store(true)
	}
	return true
}

func (l *link) passReply([]byte) bool {
	if !l.loseReply.Load() {
		return true
	}
	l.proxy.countLoss()
	return false
}

func (l *link) read(from net.Conn, queue chan<- chunk) {
	defer close(queue)
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		select {
		case queue <- chunk{bytes.Clone(buffer[:n]), l.proxy.dueTime()}:
		case <-l.ctx.Done():
			return
		}
	}
}

func (l *link) write(to net.Conn, queue <-chan chunk, pass func([]byte) bool) {
	for c := range queue {
		if !l.waitUntil(c.due) {
			return
		}
		if l.silent.Load() {
			continue
		}
		if !pass(c.data) {
			break
		}
		if _, err := to.Write(c.data); err != nil {
			break
		}
	}
	// A silent link does not pass on the news that one end has closed, either.
	if !l.silent.Load() {
		l.drop()
	}
}

// waitUntil reports whether the link is still up at the given time.
func (l *link) waitUntil(due time.Time) bool {
	if wait := time.Until(due); wait > 0 {
		chans.Sleep(l.ctx, wait)
	}
	return l.ctx.Err() == nil
}
