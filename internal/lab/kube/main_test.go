//go:build kube

package kube

import (
	"fmt"
	"os"
	"testing"
	"time"

	"vipd/internal/lab"
)

const (
	// top is the top of the source tree, from the folder in which tests run.
	top = "../../../"
	// envCompanion names the vipd-kube under test.
	envCompanion = "VIPD_KUBE_BINARY"

	// gentleRate spares the CPU where single packets do not matter.
	gentleRate = 5 * time.Millisecond
)

func TestMain(m *testing.M) {
	if os.Getenv(envCompanion) == "" {
		fmt.Fprintf(os.Stderr, "%s is not set: run internal/lab/kube/test.sh\n", envCompanion)
		os.Exit(1)
	}
	// The machine's web proxy is out of the lab's reach.
	if err := os.Setenv("NO_PROXY", "*"); err != nil {
		panic(err)
	}
	// Kubernetes clients wait up to a minute before they try again.
	lab.Patience = 75 * time.Second
	lab.Main(m)
}

func must(t lab.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func readFile(t lab.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

// mustRun runs a program on a host, expects it to succeed, and returns its output.
func mustRun(t lab.T, h *lab.Host, program string, args ...string) string {
	t.Helper()
	result := h.Run(program, args...)
	if result.Code != 0 {
		t.Fatalf("%s %q on %s: %v", program, args, h, result)
	}
	return result.Stdout
}

// waitFor waits until ok accepts what look returns, and returns that. Unlike
// lab.Eventually, it shows the last value if it fails.
func waitFor[V any](t lab.T, what string, look func() V, ok func(V) bool) V {
	t.Helper()
	deadline := time.Now().Add(lab.Patience)
	for {
		late := time.Now().After(deadline)
		value := look()
		if ok(value) {
			return value
		}
		if late {
			t.Fatalf("waited %v for %s; last saw %+v", lab.Patience, what, value)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// retry waits until try succeeds.
func retry(t lab.T, what string, try func() error) {
	t.Helper()
	_ = waitFor(t, what, try, func(err error) bool { return err == nil })
}

func since(start time.Time) time.Duration { return time.Since(start).Round(time.Millisecond) }
