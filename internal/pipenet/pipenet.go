// Package pipenet connects HTTP clients to servers in memory. It is for testing/synctest,
// whose fake clock stands still while any goroutine waits on a real socket.
package pipenet

import (
	"context"
	"net"
)

// A Listener accepts the connections that its Dial makes.
type Listener struct {
	conns chan net.Conn
	open  context.Context
	close context.CancelFunc
}

// Listen returns a new listener.
func Listen() *Listener {
	l := &Listener{conns: make(chan net.Conn)}
	l.open, l.close = context.WithCancel(context.Background())
	return l
}

// Dial is for an http.Transport's DialContext. It ignores the address.
func (l *Listener) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		return near, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Accept implements [net.Listener].
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

// Close implements [net.Listener].
func (l *Listener) Close() error {
	l.close()
	return nil
}

// Addr implements [net.Listener].
func (*Listener) Addr() net.Addr { return &net.UnixAddr{Name: "pipe", Net: "pipe"} }
