package relay

import (
	"cmp"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// An alarm is a kernel timer. Go's own timers wait in whole milliseconds when
// the process is idle, which could double a delay of one.
type alarm struct {
	*os.File
	raw syscall.RawConn
}

func newAlarm() (*alarm, error) {
	fd, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "timer")
	raw, err := file.SyscallConn()
	if err != nil {
		file.Close()
		return nil, err
	}
	return &alarm{file, raw}, nil
}

// sleepUntil fails if the alarm is closed meanwhile. It never reads the timer,
// since setting it clears it too.
func (a *alarm) sleepUntil(due time.Time) error {
	var setErr error
	err := a.raw.Read(func(fd uintptr) (done bool) {
		left := time.Until(due)
		if left <= 0 {
			return true
		}
		setErr = unix.TimerfdSettime(int(fd), 0, &unix.ItimerSpec{Value: unix.NsecToTimespec(int64(left))}, nil)
		return setErr != nil
	})
	return cmp.Or(err, setErr)
}
