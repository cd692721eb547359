//go:build tools

package ndp

import (
	"bytes"
	"os/exec"
	"testing"
)

// People save their firewall with nft list ruleset. The table must not keep that file from loading.
func TestASavedRulesetLoads(t *testing.T) {
	s := newSite(t, nil)
	s.holding(longLease, vip)
	saved, err := exec.Command("nft", "list", "ruleset").Output()
	s.must(err)
	load := exec.Command("nft", "-f", "-")
	load.Stdin = bytes.NewReader(append([]byte("flush ruleset\n"), saved...))
	if out, err := load.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s\n%s", err, out, saved)
	}
	s.waitReply("the saved rules to be replaced", s.reply(vip))
}
