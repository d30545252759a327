// Package signalbus defines how nodes tell each other to look at the database.
//
// The database is the truth. A signal is only a hint: it names a topic and
// carries nothing else, and it may be lost, repeated or late. With no bus, or a
// dead one, everything still works, one poll later.
//
// Packages redisbus and pgbus implement [Bus]; package bustest checks an
// implementation.
package signalbus

import "context"

// A Bus carries signals between processes. It is safe for concurrent use.
//
// A topic is 1 to 48 bytes of lower-case ASCII letters, digits and '_'.
type Bus interface {
	// Publish signals each topic to its current subscribers, those in this
	// process included. It should give up once ctx has ended. If it is slow to,
	// the store stops waiting for it, and may call it again before it has returned.
	Publish(ctx context.Context, topics ...string) error

	// Subscribe returns a subscription with no topics. It does not wait for the
	// network: the subscription connects, and reconnects, by itself.
	//
	// wake is called for each signal on an added topic. It is also called for a
	// topic once adding it has taken effect, and again after each reconnection,
	// because signals may have been missed until then. It must not block, may
	// run concurrently with itself, and may call Add and Remove, but not Close.
	Subscribe(wake func(topic string)) Subscription
}

// A Subscription is a changing set of topics. It is safe for concurrent use.
type Subscription interface {
	// Add starts delivery for the topics, and wakes each, even one that was in the
	// set already. It does not wait for the network.
	Add(topics ...string)

	// Remove ends delivery for the topics. It does not wait for the network,
	// so a signal already on its way may still arrive.
	Remove(topics ...string)

	// Close frees the subscription's connection and goroutines. Once it has
	// returned, wake is not called again.
	Close()
}
