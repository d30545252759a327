// Package tasktest runs a server's tools in unit tests: on a real runtime, through a real
// client, with a store in memory and a fake clock.
//
// [Run] gives a test a [Server], on which it calls tools as a user, answers their questions,
// sends signals and advances time. It can also crash the server's node, which stands for one
// process of the real server. [EveryPath] repeats such a test for each kind of client and each
// moment at which the node could be lost, and fails if the outcomes differ.
//
// Both run the test in a [testing/synctest] bubble, so days pass in milliseconds. Make
// channels and fakes inside it, and use no real network: the clock stands still while
// anything waits on a socket.
package tasktest
