package priority

import (
	"errors"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
)

// holdProcessor blocks as vfork does, unknown to the Go runtime, until fd can be read.
func holdProcessor(fd int) error {
	all := unix.Sigset_t{}
	for i := range all.Val {
		all.Val[i] = ^all.Val[i]
	}
	if err := unix.PthreadSigmask(unix.SIG_BLOCK, &all, nil); err != nil {
		return err
	}
	poll, limit := unix.PollFd{Fd: int32(fd), Events: unix.POLLIN}, unix.Timespec{Sec: 2}
	if n, _, _ := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&poll)), 1, uintptr(unsafe.Pointer(&limit)), 0, 0, 0); n != 1 {
		return errors.New("no other goroutine ran during the start")
	}
	_, err := unix.Read(fd, make([]byte, 8))
	return err
}

func TestTheDaemonRunsWhileCommandsStart(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // a collection waits for every processor
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(fd)

	var starting atomic.Int32
	var all sync.WaitGroup
	for range 16 {
		all.Go(func() {
			err := Ordinary(func() error {
				defer starting.Add(-1)
				if starting.Add(1) > 1 {
					return errors.New("two starts at once")
				}
				go func() { _, _ = unix.Write(fd, []byte{1, 0, 0, 0, 0, 0, 0, 1}) }()
				return holdProcessor(fd)
			})
			if err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	if n := runtime.GOMAXPROCS(0); n != 1 {
		t.Errorf("%d processors are left after the starts, want 1", n)
	}
}
