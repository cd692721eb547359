package priority

import (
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
	defer oomShield.lift()()
	return onSpareThread(func() error {
		if raised.Load() {
			if err := unix.Setpriority(unix.PRIO_PROCESS, 0, 0); err != nil {
				return fmt.Errorf("lower the priority: %w", err)
			}
		}
		if err := dropLockCapability(); err != nil {
			return fmt.Errorf("drop CAP_IPC_LOCK: %w", err)
		}
		return start()
	})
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

// dropLockCapability keeps CAP_IPC_LOCK, which the unit gives only for the daemon's sake, from this thread's children.
// It does so under NoNewPrivileges=. Elsewhere a program of root gets every capability anew, as it always does.
func dropLockCapability() error {
	const lock = 1 << unix.CAP_IPC_LOCK
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	before := sets[0]
	sets[0].Inheritable &^= lock
	if noNewPrivileges, _ := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); noNewPrivileges == 1 {
		sets[0].Permitted &^= lock
		sets[0].Effective &^= lock
	}
	if sets[0] == before {
		return nil
	}
	return unix.Capset(&header, &sets[0])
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
