package main

import (
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/control"
)

func TestRangesAreShortOnlyWithinOneOctet(t *testing.T) {
	var addrs []netip.Addr
	for text := range strings.FieldsSeq("10.0.1.0 10.0.0.255 10.0.0.2 10.0.0.1 10.0.0.9 2001:db8::1 2001:db8::2") {
		addrs = append(addrs, netip.MustParseAddr(text))
	}
	want := []string{"10.0.0.1-2", "10.0.0.9", "10.0.0.255-10.0.1.0", "2001:db8::1-2001:db8::2"}
	if got, _ := ranges(addrs); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// scattered is a status in which two hosts hold every other address of 4,096.
func scattered() control.Status {
	g := control.Group{Name: "services", Mode: election.Spread}
	for i, a := 0, netip.MustParseAddr("198.18.0.0"); i < 4096; i, a = i+1, a.Next() {
		g.Addresses = append(g.Addresses, control.Address{Address: a, Holder: new(fmt.Sprint("worker-", i%2))})
	}
	return control.Status{Node: "worker-0", Cluster: "vipd", Groups: []control.Group{g},
		Warnings: []string{"A check said \x1b[2J\r\n" + strings.Repeat("much ", 40) + "more."}}
}

func TestStatusFitsATerminal(t *testing.T) {
	page := &screen{width: 80}
	showStatus(page, scattered())
	lines := strings.Split(page.String(), "\n")
	if len(lines) > 24 || slices.ContainsFunc(lines, func(l string) bool { return len(l) > 80 || strings.ContainsAny(l, "\x1b\r") }) {
		t.Errorf("want plain text within 80 by 24:\n%s", page)
	}
	shown := strings.Count(page.String(), "198.18.") / 2
	if want := fmt.Sprintf("and %d more", 2048-shown); strings.Count(page.String(), want) != 2 {
		t.Errorf("want %q for each holder:\n%s", want, page)
	}
}

func TestHelpAndCheckFitATerminal(t *testing.T) {
	page := &screen{width: 80}
	execute([]string{"--help"}, page, page)
	for _, cmd := range newRoot().Commands() {
		if !cmd.Hidden {
			execute([]string{cmd.Name(), "--help"}, page, page)
		}
	}
	cfg, err := config.Parse("f", []byte("cluster: {key_file: k}\nnode: {name: m1, role: master}\n"+
		"groups: {services: {role: worker, addresses: [192.0.2.100-116, 2001:db8::100-116, 2001:db8::200-216]}}"))
	if err != nil {
		t.Fatal(err)
	}
	if err := printConfigSummary(page, "f", cfg); err != nil || !strings.Contains(page.String(), "role is master, not worker") {
		t.Errorf("%v:\n%s", err, page)
	}
	for line := range strings.SplitSeq(page.String(), "\n") {
		if len(line) > 80 {
			t.Errorf("too wide: %s", line)
		}
	}
}

func TestPipedStatusIsWholeAndEachLineStandsAlone(t *testing.T) {
	var out strings.Builder
	showStatus(&out, scattered())
	found := 0
	for line := range strings.Lines(out.String()) {
		n := strings.Count(line, "198.18.")
		if found += n; n > 0 && (!strings.HasPrefix(line, "services  spread  worker-") || len(line) > 81) {
			t.Fatalf("a line of addresses is %q", line)
		}
		if strings.Contains(line, "much") && (!strings.HasPrefix(line, "warning: A check") || !strings.HasSuffix(line, "more.\n")) {
			t.Errorf("the warning is broken up: %q", line)
		}
	}
	if found != 4096 {
		t.Errorf("found %d addresses", found)
	}
}

func TestProgressIsSparseInAPipeAndErasedOnATerminal(t *testing.T) {
	t.Setenv("TERM", "xterm")
	run := func(w io.Writer, long bool) {
		m := newMeter(w)
		if m.next = time.Now().Add(time.Hour); long {
			m.next = time.Time{}
		}
		for done := range 10 {
			m.update(control.Update{Progress: &control.Progress{Done: done, Total: 10}})
		}
		m.clear()
	}
	var quick, piped strings.Builder
	terminal := &screen{width: 80}
	run(&quick, false)
	run(&piped, true)
	run(terminal, true)
	if text := piped.String(); quick.Len() > 0 || !strings.HasPrefix(text, "Moved 0 of 10 addresses") || strings.Count(text, "\n") != 1 {
		t.Errorf("a quick operation printed %q, and a long one %q", &quick, text)
	}
	if text := terminal.String(); strings.Contains(text, "\n") || !strings.Contains(text, "9 of 10") || !strings.HasSuffix(text, "\r"+eraseLine) {
		t.Errorf("a terminal got %q", text)
	}
}

func TestWrongUsageOfTheOperatorsCommands(t *testing.T) {
	for _, args := range [][]string{{"move", "web"}, {"move", "--to", "a"}, {"why"}, {"why", "a", "b"}, {"rebalance", ""}, {"drain", "w1"}} {
		var stderr strings.Builder
		if code := execute(append(args, "--socket", t.TempDir()+"/none"), io.Discard, &stderr); code != exitUsage {
			t.Errorf("%q exited with %d: %s", args, code, &stderr)
		}
	}
}
