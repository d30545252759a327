// Package sameoutcome tests that a handler comes to the same outcome whichever
// client called it, however busy the node was, wherever it resumes, and however
// often it is replayed. It holds only tests, which use the public API alone.
//
// A program is a small handler, made from a seed or written by hand. It runs once on
// a reference, which models the journal in a few maps, and once on two real nodes
// for each path. A path chooses a kind of client or the host's own code, a free or busy
// slot, the node that gets the answers, and perhaps a move to the other node.
//
// On every path, the result and the side effects must match the reference's. The side
// effects are the steps and hand-offs that ran, with their idempotency keys, and the
// questions that the person was asked. If the call has a task, its output must match too, as
// the host's code and the fallback's wait tool read it. Deleting the user must then leave nothing.
// No wait may end early, though on some paths a long one suspends the task.
//
// A path may also go through a node that only accepts calls, or have a cluster limit, an
// event hook or encryption. With a limit, another user's task must wait until the program
// has finished, and then run. With a hook, each event must come, in order. With keys,
// nothing that the user or the tool wrote may be readable in the database.
//
// # Moves
//
// A move is a shutdown or a crash of the node that runs the program. It can come
// before a step, question, pause or hand-off, midway through a step or hand-off,
// before the handler returns, while a question is open, during a pause or wait, or while
// the call is queued.
//
// A task can move only if its client holds something to take to the other node:
//
//   - A client with tasks has the task's ID, so it moves at any point. With After,
//     the handler is held at that point until the call has become a task.
//   - A fallback client has the handle, for which the handler is held likewise.
//     On 2026-07-28 it also has the requestState of an open question.
//   - A 2026-07-28 client without tasks has only that requestState, so it moves only
//     while a question is open.
//   - An earlier client without tasks has nothing, and its call ends with its node.
//
// A pause or wait cannot be held until the call has a task, so a move during one needs a
// client that has its task from the start. Each point is tried with every client that can
// move there, and shutdowns and crashes alternate among them.
//
// A move changes the outcome in two ways, and the reference has both: a step or
// hand-off that is cut off midway runs again with the same key, and a failure or
// timeout is tried again if no step, wait or hand-off had started after it.
//
// # Running it
//
// Most cases use memstore on a fake clock. Some use SQLite, Postgres and MySQL in real
// time, and only those are encrypted. They have no crashes, since a lease short enough to
// wait for could also run out on a busy machine.
//
// A failure prints its seed, program and path.
//
//	go test ./internal/sameoutcome -run Generated -seed 1000 -programs 500
//
// # Adding an operation
//
// Give it a type in program_test.go and a case in generate_test.go. If it calls
// something new in taskserver, add a method to the library interface, and write that
// for the reference and for the real handler.
package sameoutcome
