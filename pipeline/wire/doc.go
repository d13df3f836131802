// Package wire frames the PostgreSQL protocol and keeps account of the replies
// that a server owes. It does no I/O.
package wire
