//go:build vm

package vm

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// patience is loose because the guest is emulated, perhaps on a busy machine.
const patience = 90 * time.Second

// These tests install packages and change the network, so they refuse to run
// on the machine of someone who types `go test -tags vm`.
func TestMain(m *testing.M) {
	if _, err := os.Stat("/usr/local/sbin/vm-job"); err != nil {
		fmt.Fprintln(os.Stderr, "these tests run only in the guest: use make test-vm")
		os.Exit(1)
	}
	os.Exit(m.Run())
}

// try runs a shell script and returns all that it printed.
func try(script string) (string, error) {
	out, err := exec.Command("sh", "-ec", script).CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

// sh is try for a script that must succeed.
func sh(t *testing.T, script string) string {
	t.Helper()
	out, err := try(script)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

func writeFile(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func waitFor(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(200 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for this in vain: %s", patience, what)
		}
	}
}

func wantContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func accepts(socket string) bool {
	conn, err := net.Dial("unix", socket)
	if err == nil {
		conn.Close()
	}
	return err == nil
}
