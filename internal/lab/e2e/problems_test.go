package e2e

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"vipd/internal/lab"
)

func TestABroadcastAddressIsATypedProblemWithItsOwnAdvice(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	hosts, vip, broadcast := l.Hosts("a", "b"), l.Addr(10), l.Addr(255)
	a := hosts[0]
	type problem struct{ Kind, Subject, Text string }
	problemsOf := func(s lab.Status) []problem {
		var status struct{ Problems []problem }
		if err := json.Unmarshal([]byte(s.JSON), &status); err != nil || status.Problems == nil {
			t.Fatalf("problems is not a list (%v): %s", err, s.JSON)
		}
		return status.Problems
	}

	hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vip, broadcast) + "    mode: spread\n"})
	hosts.Start()
	waitAgreed(hosts, vip)
	s := a.WaitStatus("one warning", func(s lab.Status) bool { return len(s.Warnings) == 1 && s.Warns("broadcast") })
	if got, want := problemsOf(s), []problem{{"reserved-address", broadcast.String(), s.Warnings[0]}}; !slices.Equal(got, want) {
		t.Errorf("got the problems %v, want %v", got, want)
	}

	d := runDoctor(t, a)
	if wrong := d.mismatch([]string{fmt.Sprint("broken subnet ", broadcast)}); wrong != "" {
		t.Fatalf("%s in %s", wrong, d.text)
	}
	if fix := d.Findings[0].Fix; !strings.Contains(fix, "broadcast address. Choose another address") || strings.Contains(fix, "program") {
		t.Errorf("the advice does not fit: %s", fix)
	}

	hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vip) + "    mode: spread\n"})
	for _, h := range hosts {
		h.MustVipd("reload")
	}
	a.WaitStatus("no problem", func(s lab.Status) bool { return len(problemsOf(s)) == 0 })
}
