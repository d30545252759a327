package subscriber

import (
	"maps"
	"sync"

	"github.com/mcptasks/mcptasks/internal/chans"
)

// maxChanges bounds one request, so that its reply comes within a heartbeat
// however many topics there are.
const maxChanges = 2000

// A topicSet is the topics wanted on one connection.
type topicSet struct {
	// pending holds a token when there are changes that should not wait.
	pending chan struct{}

	mu      sync.Mutex
	wanted  map[string]bool
	changed map[string]bool // topic → wanted, for those the connection has yet to hear of
}

func newTopicSet() *topicSet {
	return &topicSet{pending: make(chan struct{}, 1), wanted: map[string]bool{}, changed: map[string]bool{}}
}

func (s *topicSet) has(topic string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.wanted[topic]
}

// add counts as a change even if the topic is wanted already, since every Add must wake it.
func (s *topicSet) add(topic string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.wanted[topic], s.changed[topic] = true, true
	chans.Nudge(s.pending)
}

// remove costs no round trip: the change goes out with the next addition or
// heartbeat, and signals until then are dropped on arrival.
func (s *topicSet) remove(topic string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.wanted[topic] {
		delete(s.wanted, topic)
		s.changed[topic] = false
	}
}

// reset prepares for a new connection, to which every wanted topic is new.
func (s *topicSet) reset() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.changed = maps.Clone(s.wanted)
}

// takeChanges returns up to maxChanges topics, and whether each is now wanted.
func (s *topicSet) takeChanges() map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	taken := map[string]bool{}
	if len(s.changed) <= maxChanges {
		taken, s.changed = s.changed, taken
		return taken
	}
	for topic, wanted := range s.changed {
		if len(taken) == maxChanges {
			break
		}
		taken[topic] = wanted
		delete(s.changed, topic)
	}
	chans.Nudge(s.pending)
	return taken
}

// A channelSet is what one connection listens to.
type channelSet struct {
	channelOf func(topic string) string
	topics    map[string]bool
	users     map[string]int // channel → how many of the topics it carries
}

func newChannelSet(channelOf func(string) string) *channelSet {
	return &channelSet{channelOf, map[string]bool{}, map[string]int{}}
}

// apply records changes and returns the channels to start and stop for them.
func (c *channelSet) apply(changes map[string]bool) (start, stop []string) {
	// Additions go first, so that no channel is both stopped and started.
	for topic, wanted := range changes {
		if wanted && !c.topics[topic] {
			c.topics[topic] = true
			channel := c.channelOf(topic)
			if c.users[channel]++; c.users[channel] == 1 {
				start = append(start, channel)
			}
		}
	}
	for topic, wanted := range changes {
		if !wanted && c.topics[topic] {
			delete(c.topics, topic)
			channel := c.channelOf(topic)
			if c.users[channel]--; c.users[channel] == 0 {
				delete(c.users, channel)
				stop = append(stop, channel)
			}
		}
	}
	return start, stop
}
