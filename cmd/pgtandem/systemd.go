package main

import (
	"fmt"
	"log/slog"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"pgtandem/conf"
)

// notify tells systemd of a change of state, if it has asked for that.
func notify(logger *slog.Logger, state string) {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return
	}
	conn, err := net.Dial("unixgram", socket) // takes a leading @ for an abstract name, as systemd does
	if err == nil {
		defer conn.Close()
		_ = conn.SetWriteDeadline(time.Now().Add(time.Second)) // fails only on a closed connection
		_, err = conn.Write([]byte(state))
	}
	if err != nil {
		logger.Warn("cannot notify systemd", "error", err)
	}
}

// reloadingState has the time, by which systemd tells this reload from an earlier one.
func reloadingState() string {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // this clock always exists
	return fmt.Sprintf("RELOADING=1\nMONOTONIC_USEC=%d", now.Nano()/1000)
}

// stoppingState asks for the time that lingering takes, which may be far beyond the unit's own limit.
func stoppingState(front conf.Front) string {
	if front.DrainLinger == 0 {
		return "STOPPING=1"
	}
	total := front.DrainDelay + front.DrainLinger + front.DrainTimeout + time.Minute
	return fmt.Sprintf("STOPPING=1\nEXTEND_TIMEOUT_USEC=%d", total.Microseconds())
}
