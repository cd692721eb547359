//go:build vm

package vm

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestVMSystemdCheckFollowsTheUnit(t *testing.T) {
	buildSegment(t)
	dir := t.TempDir()
	file, socket := filepath.Join(dir, "vipd.yaml"), filepath.Join(dir, "sock")
	writeFile(t, "/run/systemd/system/checked.service", "[Service]\nExecStart=/bin/sleep infinity\n")
	t.Cleanup(func() {
		sh(t, "systemctl stop checked; systemctl reset-failed; rm /run/systemd/system/checked.service")
	})
	writeFile(t, file, fmt.Sprintf(`
cluster: {key: %s, failover: 2s}
groups:
  web:
    addresses: [%s, %s]
    if_all_fail: release
    checks: [{systemd: checked, timeout: 20s}]
`, sh(t, `"$VIPD_BINARY" keygen`), vips[0], vips[1]))
	daemon := exec.Command(os.Getenv("VIPD_BINARY"), "run", "--config", file, "--socket", socket, "--state-dir", dir)
	daemon.Stderr = os.Stderr
	if err := daemon.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = daemon.Process.Signal(syscall.SIGTERM) // if it is gone, Wait says why
		if err := daemon.Wait(); err != nil {
			t.Errorf("the daemon ended with: %v", err)
		}
	})
	expect := func(held bool, why string) {
		t.Helper()
		waitFor(t, "why says "+why, func() bool {
			out, _ := try(`"$VIPD_BINARY" why web --socket ` + socket)
			return strings.Contains(out, why)
		})
		waitFor(t, fmt.Sprint("the kernel has the addresses: ", held), func() bool {
			out := sh(t, "ip address show lan0")
			return strings.Contains(out, vips[0].String()+"/") == held && strings.Contains(out, vips[1].String()+"/") == held
		})
	}

	expect(false, "inactive")
	sh(t, "systemctl start checked")
	expect(true, " since ")
	sh(t, "systemctl kill --signal=KILL checked")
	expect(false, "failed")
	sh(t, "systemctl start checked")
	expect(true, " since ")
}
