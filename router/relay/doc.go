// Package relay is the data path. It takes a client's requests, finds each a
// server connection, and relays it and its answer.
//
// A Client has the lock, the waits and the timers. It holds an exchange, which is
// the protocol between the client and one server, as bytes in and bytes out. The
// exchange holds the session.State that follows the client from server to server.
//
// Whichever goroutine has news for a client locks it, records the news, and takes
// the client as far as it can go. That goroutine may be the client's reader, a
// worker, a server's reader or a timer. Nothing blocks or parses SQL under the
// lock. docs/architecture.md follows a statement through the files, and has the
// order of the locks.
package relay
