package sameoutcome

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// A point is a moment at which a task can move.
type point struct {
	place place
	label string
}

type place int

const (
	inHandler place = iota + 1
	atQuestion
	inPause
	inQueue
)

var queuePoint = point{inQueue, "while queued"}

func pausePoint(name string) point { return point{inPause, "during " + name} }

// A clientKind is a kind of client, with the server's options that suit it.
type clientKind struct {
	name     string
	version  string
	tasks    bool
	after    bool    // the tool has ToolOptions.After
	host     bool    // it is the host's own code, which submits the call
	fallback bool    // the server has Options.FallbackAfter
	moves    []place // where its task can move
}

const (
	extensionVersion = "2026-07-28"
	legacyVersion    = "2025-11-25"
	earlierVersion   = "2025-06-18"
)

// The package's doc explains where each can move.
var clientKinds = []clientKind{
	{name: "extension", version: extensionVersion, tasks: true, moves: []place{inHandler, atQuestion, inQueue, inPause}},
	{name: "extension-after", version: extensionVersion, tasks: true, after: true, moves: []place{inHandler, atQuestion, inQueue}},
	{name: "legacy-task", version: legacyVersion, tasks: true, moves: []place{inHandler, atQuestion, inQueue, inPause}},
	{name: "host", version: extensionVersion, tasks: true, host: true, moves: []place{inHandler, atQuestion, inQueue, inPause}},
	{name: "no-tasks", version: extensionVersion, moves: []place{atQuestion}},
	{name: "no-tasks-session", version: earlierVersion},
	{name: "fallback", version: extensionVersion, fallback: true, moves: []place{inHandler, atQuestion, inQueue}},
	{name: "fallback-session", version: earlierVersion, fallback: true, moves: []place{inHandler, inQueue}},
}

func (k clientKind) hasSession() bool { return k.version != extensionVersion }

// A path is one way for a call to go.
type path struct {
	client      clientKind
	queued      bool // every slot is busy when the call comes
	elsewhere   bool // answers go to the node that did not run the handler
	otherCaller bool // answers come from the owner with other scopes, so no run may use their requests' values
	restore     bool // Options.Restore is set and the tool is re-runnable, so it can move or be suspended
	acceptOnly  bool // requests go to a third node, which runs nothing
	limited     bool // the tool has one place in the cluster, in place of one slot on each node
	events      bool // the nodes have Options.OnEvent
	encrypted   bool // the stores have keys, and the caller a secret
	moveAt      point
	crash       bool // the move is a crash, not a shutdown
}

func (p path) moves() bool { return p.moveAt != point{} }

func (p path) String() string {
	text := p.client.name
	for _, flag := range []struct {
		set  bool
		name string
	}{
		{p.queued, "queued"}, {p.elsewhere, "elsewhere"}, {p.otherCaller, "other-caller"}, {p.restore, "restore"},
		{p.acceptOnly, "accept-only"}, {p.limited, "limited"}, {p.events, "events"}, {p.encrypted, "encrypted"},
		{p.moves() && p.crash, "crash " + p.moveAt.label}, {p.moves() && !p.crash, "shutdown " + p.moveAt.label},
	} {
		if flag.set {
			text = fmt.Sprint(text, ",", flag.name)
		}
	}
	return text
}

// pathsFor returns the paths to try for a program. The seed decides which of the moves
// have each of the other conditions too, and which paths have events.
func pathsFor(program block, seed uint64) (paths []path) {
	for _, kind := range clientKinds {
		for _, queued := range []bool{false, true} {
			paths = append(paths, path{client: kind, queued: queued})
			if kind.tasks || kind.fallback || !kind.hasSession() {
				paths = append(paths, path{client: kind, queued: queued, elsewhere: true})
			}
		}
		paths = append(paths,
			path{client: kind, queued: true, restore: true},
			path{client: kind, queued: true, limited: true},
			path{client: kind, acceptOnly: true, restore: true})
		if kind.tasks && !kind.hasSession() {
			paths = append(paths, path{client: kind, otherCaller: true, restore: true})
		}
	}

	random := rand.New(rand.NewPCG(seed, 1))
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	_, points := expect(program, point{})
	for _, at := range append(points, queuePoint) {
		crash := oneIn(2)
		for _, kind := range clientKinds {
			if slices.Contains(kind.moves, at.place) {
				crash = !crash
				paths = append(paths, path{
					client: kind, restore: true, moveAt: at, crash: crash,
					queued: at == queuePoint || oneIn(4), elsewhere: oneIn(2), acceptOnly: oneIn(5), limited: oneIn(4),
				})
			}
		}
	}
	for i := range paths {
		p := &paths[i]
		p.events = oneIn(2)
		p.restore = p.restore || p.client.host // a submitted call has no request
	}
	return paths
}
