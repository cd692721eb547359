package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"vipd/internal/lab"
)

// mountDisk puts a small file system on dir, which only the lab sees.
func mountDisk(t *testing.T, dir string, flags uintptr) error {
	t.Cleanup(func() { _ = unix.Unmount(dir, unix.MNT_DETACH) })
	return errors.Join(os.MkdirAll(dir, 0o700), unix.Mount("tmpfs", dir, "tmpfs", flags, "size=64k"))
}

func TestBadStateFolderCostsNoAddress(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		damage  func(t *testing.T, dir string) error
		warning string
		repair  func(dir string) error // nil if the folder can be written as it is
	}{
		"full": {
			func(t *testing.T, dir string) error {
				return errors.Join(mountDisk(t, dir, 0), os.WriteFile(filepath.Join(dir, "ballast"), make([]byte, 64<<10), 0o600))
			},
			"no space left",
			func(dir string) error { return os.Remove(filepath.Join(dir, "ballast")) },
		},
		"read-only": {
			func(t *testing.T, dir string) error { return mountDisk(t, dir, unix.MS_RDONLY) },
			"read-only",
			func(dir string) error { return unix.Mount("", dir, "", unix.MS_REMOUNT, "") },
		},
		"corrupt": {
			func(_ *testing.T, dir string) error {
				return errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "state.json"), []byte("{\"format\": 1, \"dra\x00\x00"), 0o600))
			},
			"corrupt",
			nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := lab.New(t, lab.IPv4)
			s := newSite(l, lab.Config{}, "a", "b")
			for _, h := range s.hosts {
				if err := c.damage(t, h.StateDir); err != nil {
					t.Fatal(err)
				}
			}
			h := s.start().holder
			h.WaitStatus("a warning", func(s lab.Status) bool { return s.Warns("state file", c.warning) })

			stream := s.client.StreamEvery(s.vip, gentleRate)
			said := h.Vipd("drain")
			if said.Code != 0 {
				t.Fatal(said)
			}
			stream.WaitServedBy(s.standbys()...)
			if c.repair != nil {
				if !strings.Contains(strings.Join(strings.Fields(said.Stderr), " "), "will not outlast a restart") {
					t.Errorf("drain does not say that it was not stored:\n%s", said)
				}
				if err := c.repair(h.StateDir); err != nil {
					t.Fatal(err)
				}
				h.WaitStatus("no warning", func(s lab.Status) bool { return !s.Warns("state file") })
			}

			h.Restart()
			h.WaitStatus("the drain, and no warning", func(s lab.Status) bool { return s.Member(h.Name).Drained && !s.Warns("state file") })
			wantNoLoss(t, stream.Stop())
		})
	}
}
