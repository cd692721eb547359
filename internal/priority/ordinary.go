package priority

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// Ordinary calls start, which starts a process, so that the process inherits none of the daemon's
// favours. start has a thread of its own, which ends afterwards, so it may change that thread too.
func Ordinary(start func() error) error {
	starts.begin()
	defer starts.end()
	defer oomShield.lift()()
	return onSpareThread(func() error {
		if raised.Load() {
			if err := lowerChildren(); err != nil {
				return fmt.Errorf("lower the priority: %w", err)
			}
		}
		if err := dropLockCapability(); err != nil {
			return fmt.Errorf("drop CAP_IPC_LOCK: %w", err)
		}
		return start()
	})
}

// lowerChildren gives this thread's children the ordinary priority. If it can, the thread keeps
// its own: it holds locks of the Go runtime, for which the rest of the daemon may wait.
func lowerChildren() error {
	if attr, err := unix.SchedGetAttr(0, 0); err == nil && attr.Policy == unix.SCHED_NORMAL && attr.Nice < 0 {
		keep := unix.SchedAttr{Nice: attr.Nice, Flags: unix.SCHED_FLAG_RESET_ON_FORK}
		if unix.SchedSetAttr(0, &keep, 0) == nil {
			return nil
		}
	}
	return unix.Setpriority(unix.PRIO_PROCESS, 0, 0)
}

func onSpareThread(run func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			done <- run()
			return
		}
		// The first thread cannot end, and ps shows its state. While it is locked, no other goroutine gets it.
		defer runtime.UnlockOSThread()
		done <- onSpareThread(run)
	}()
	return <-done
}

// dropLockCapability keeps CAP_IPC_LOCK from this thread's children. The thread itself must
// keep it in effect: the Go runtime may map memory there, and ends the process if that fails.
func dropLockCapability() error {
	const lock, setPCap = 1 << unix.CAP_IPC_LOCK, 1 << unix.CAP_SETPCAP
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	if sets[0].Inheritable&lock != 0 {
		sets[0].Inheritable &^= lock
		if err := unix.Capset(&header, &sets[0]); err != nil {
			return err
		}
	}
	// A program of root gets the whole bounding set. The unit has these two there only for the
	// daemon's sake. Outside a sandbox they are root's ordinary rights, and stay.
	sandboxed, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0)
	if hasBoth := sets[0].Effective&(lock|setPCap) == lock|setPCap; sandboxed != 1 || !hasBoth {
		return nil
	}
	return errors.Join(
		unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_IPC_LOCK, 0, 0, 0),
		unix.Prctl(unix.PR_CAPBSET_DROP, unix.CAP_SETPCAP, 0, 0, 0),
	)
}

const oomScoreFile = "/proc/self/oom_score_adj"

// shield is a negative OOMScoreAdjust=. It belongs to the whole process, and a child copies it at
// its birth. So the daemon does without it for that moment. Going back to it needs no capability.
type shield struct {
	mu       sync.Mutex
	starting int    // commands that are being started
	score    []byte // to put back after the last, or nil
}

var oomShield shield

func (s *shield) lift() (restore func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.starting++; s.score == nil {
		// If /proc refuses, the command is still better started than not.
		score, _ := os.ReadFile(oomScoreFile)
		if strings.HasPrefix(string(score), "-") && os.WriteFile(oomScoreFile, []byte("0"), 0) == nil {
			s.score = score
		}
	}
	return s.restore
}

// restore keeps the score if it cannot write it, for lack of a descriptor, and tries again after the next command.
func (s *shield) restore() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.starting--; s.starting == 0 && s.score != nil && os.WriteFile(oomScoreFile, s.score, 0) == nil {
		s.score = nil
	}
}
