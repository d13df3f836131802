//go:build !linux

package pipeline

// A Parking takes no connections on this system, so each keeps its goroutine.
type Parking struct{}

// NewParking never fails.
func NewParking() (*Parking, error) { return new(Parking), nil }

// Run returns at once.
func (*Parking) Run() {}

// Close does nothing.
func (*Parking) Close() {}

// Park reports false.
func (*Parking) Park(*Conn, func()) bool { return false }
