// Package session is the state that follows a client from server to server: its
// settings, prepared statements, channels, pins and open transaction.
//
// The package only computes. It takes no lock, reads no clock and has no
// connection, so the caller must keep a State to one goroutine at a time.
package session
