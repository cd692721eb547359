// Package priority keeps the daemon from being starved or paged out, and keeps
// that favour from reaching the commands that it starts.
package priority

import (
	"math"
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

const (
	// Beside 24 busy loops, a timer was up to 96 ms late at nice 0, and 16 ms late at -10.
	raisedNice = -10
	// The kernel counts from here downwards, in getpriority(2) and in RLIMIT_NICE.
	niceBase = 20
)

// raised says that the threads have raisedNice, and had 0 before.
var raised atomic.Bool

// Raise raises the priority of all threads, and locks the memory that is used. It does each
// only where it has the right, and reports what it did. Call it before any command starts.
func Raise() (niced, locked bool) {
	raised.Store(raiseThreads())
	giveUpNiceLimit()
	return raised.Load(), lockMemory()
}

// raiseThreads leaves alone a priority that the operator has chosen.
func raiseThreads() (done bool) {
	if given, err := unix.Getpriority(unix.PRIO_PROCESS, 0); err != nil || given != niceBase {
		return false
	}
	// A new thread has the priority of the one that made it, so one made meanwhile needs another round.
	seen := map[int]bool{}
	for found := true; found; {
		found = false
		threads, _ := os.ReadDir("/proc/self/task") // without /proc, nothing is raised
		for _, entry := range threads {
			tid, _ := strconv.Atoi(entry.Name())
			ours := unix.Tgkill(os.Getpid(), tid, 0) == nil // /proc may be of another PID namespace
			if ours && !seen[tid] {
				seen[tid], found = true, true
				done = unix.Setpriority(unix.PRIO_PROCESS, tid, raisedNice) == nil || done
			}
		}
	}
	return done
}

// giveUpNiceLimit gives up the unit's LimitNICE=, which commands would inherit. Any other limit is the operator's.
func giveUpNiceLimit() {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_NICE, &limit) == nil && limit.Max == niceBase-raisedNice {
		_ = unix.Setrlimit(unix.RLIMIT_NICE, &unix.Rlimit{}) // lowering needs no right
	}
}

// lockMemory locks each page at its first use. The Go runtime still gives free pages back, by mapping them anew.
//
// Under any limit, a lock on future pages could make an allocation fail, which ends a Go program. So it
// asks with a limit of 0, which only CAP_IPC_LOCK passes. That of a user namespace does not.
func lockMemory() bool {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil {
		return false
	}
	if unlimited := limit.Cur == math.MaxUint64; !unlimited {
		if unix.Setrlimit(unix.RLIMIT_MEMLOCK, &unix.Rlimit{Max: limit.Max}) != nil {
			return false
		}
		defer func() { _ = unix.Setrlimit(unix.RLIMIT_MEMLOCK, &limit) }() // it is within the hard limit
	}
	return unix.Mlockall(unix.MCL_CURRENT|unix.MCL_FUTURE|unix.MCL_ONFAULT) == nil
}
