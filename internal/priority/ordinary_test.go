package priority

import (
	"errors"
	"testing"

	"golang.org/x/sys/unix"
)

// With future pages locked, a thread without CAP_IPC_LOCK cannot map memory.
func TestTheThreadThatStartsACommandKeepsItsOwnCapabilities(t *testing.T) {
	var before, after [2]unix.CapUserData
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	err := onSpareThread(func() error {
		return errors.Join(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0),
			unix.Capget(&header, &before[0]), dropLockCapability(), unix.Capget(&header, &after[0]))
	})
	if err != nil || after[0].Effective != before[0].Effective {
		t.Errorf("capabilities went from %x to %x: %v", before[0].Effective, after[0].Effective, err)
	}
}
