package daemon

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"vipd/internal/kube"
	"vipd/internal/problem"
)

func startCompanion(dir string) *companion {
	return newCompanion(dir, newInputs(slog.New(slog.DiscardHandler)), new(problem.Board))
}

func siteReport(sent time.Duration, site string) kube.Report {
	return kube.Report{Sent: sent, Node: &kube.Node{Name: "w1", Labels: map[string]string{"site": site}}}
}

// flush is the end of the daemon.
func (c *companion) flush() {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = c.store(ctx)
}

func TestAnOvertakenReportIsDroppedAndTheNewestIsStored(t *testing.T) {
	dir := t.TempDir()
	c := startCompanion(dir)
	c.hear(siteReport(2, "new"))
	c.hear(siteReport(1, "old"))
	c.flush()
	if got := startCompanion(dir).inputs.kube.Load().Node.Labels["site"]; got != "new" {
		t.Errorf("the next daemon has the site %q", got)
	}
}

func TestFactsThatCannotBeStoredAreUsedAndStoredLater(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	c := startCompanion(dir)
	if err := os.WriteFile(dir, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	c.hear(siteReport(1, "tor1"))
	if c.flush(); c.problems.Err(problem.KubernetesNotStored) == nil || c.inputs.kube.Load().Node.Name != "w1" {
		t.Fatalf("with a file in place of the folder: %v, %+v", c.problems.List(), c.inputs.kube.Load())
	}
	if err := os.Remove(dir); err != nil {
		t.Fatal(err)
	}
	c.hear(kube.Report{Sent: 2})
	if c.flush(); c.problems.List() != nil || startCompanion(dir).inputs.kube.Load().Node.Name != "w1" {
		t.Errorf("after the repair: %v", c.problems.List())
	}
}
