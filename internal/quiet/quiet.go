// Package quiet has a timer and sockets that wake only one thread.
//
// An idle daemon's CPU time follows its wake-ups. Each of Go's own timers, and each
// ordinary system call after a pause, also wakes the runtime's monitor thread, which
// then polls until the process is idle again. A timerfd in the network poller, and
// raw system calls that cannot block, leave that thread asleep.
//
// But it is the monitor that interrupts a goroutine which runs for long, and that polls
// the network meanwhile. So call [Busy] before long work that a quiet wake-up starts.
package quiet

import "golang.org/x/sys/unix"

// Busy wakes the runtime's monitor thread, which stays awake until the process is idle.
func Busy() {
	_, _, _ = unix.Syscall(unix.SYS_GETPID, 0, 0, 0) // any call that is not raw would do
}
