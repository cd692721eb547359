package gossip

import (
	"bytes"
	"encoding/hex"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/fxamacker/cbor/v2"

	"vipd/election"
)

var update = flag.Bool("update", false, "rewrite the newest golden sample; only before it is released")

func set(addrs ...string) election.Set {
	var all []netip.Addr
	for _, a := range addrs {
		all = append(all, netip.MustParseAddr(a))
	}
	return election.NewSet(all...)
}

// samples are what testdata/message-N.hex hold. Once released, neither changes. A
// release that adds a field appends a sample.
var samples = []func() election.Message{
	firstSample, secondSample, thirdSample, fourthSample, fifthSample, sixthSample, outboxSample, forgetSample, routedSample, quorumSample,
}

func sample() election.Message { return samples[len(samples)-1]() }

func firstSample() election.Message {
	a, b, c := netip.MustParseAddrPort("192.0.2.11:7947"), netip.MustParseAddrPort("192.0.2.12:7947"), netip.MustParseAddrPort("[2001:db8::13]:7000")
	addrs := set("192.0.2.10", "192.0.2.100", "192.0.2.101", "2001:db8::10", "2001:db8::20")
	vip := netip.MustParseAddr("192.0.2.10")
	return election.Message{
		From: b, Instance: 1 << 31, Stamp: time.Hour, Echo: time.Minute, EchoOf: 7, Version: 3, Have: 4, Ask: true,
		Suspects:  []election.Hint{{Host: c, Addr: netip.MustParseAddr("2001:db8::10"), Partial: true}},
		Vouches:   []election.Hint{{Host: a, Addr: vip, Partial: true}},
		Transfers: []election.Transfer{{From: a, To: b, Addrs: addrs, Cause: election.Moved}},
		Record: &election.Record{
			Name: "b", Roles: []string{"master", "etcd"}, Labels: map[string]string{"site": "tor1"}, Release: "1.0.0",
			Phase: election.Stopping, Drained: true, Lease: 10 * time.Second, Failover: 300 * time.Millisecond,
			Links: []election.LinkRecord{{
				Name: "bond0", MACs: []election.MAC{{2, 0, 0, 0, 0, 12}, {2, 0, 0, 0, 1, 12}}, Company: true,
				Addrs: []netip.Prefix{netip.MustParsePrefix("192.0.2.12/24"), netip.MustParsePrefix("2001:db8::c/64")},
			}},
			Groups: []election.GroupRecord{{
				Name: "web", Mode: election.PerNode, Priority: -5, Tier: election.Unfit, Ripe: true, Last: vip,
				Reason: election.Reason{Code: election.Unhealthy, Detail: "tcp 6443"}, Terms: map[string]string{"preempt": "30s"},
				Offers: []election.Offer{{Addrs: addrs, Link: "bond0", Reason: election.Reason{Code: election.LinkDown, Detail: "bond0"}}},
			}},
			Claims: []election.Claim{{
				Addrs: addrs, State: election.Leaving, Counter: 9, Link: "bond0", To: a, Why: election.Rebalanced,
				Blocker: election.MAC{2, 0, 0, 0, 0, 99}, Defended: true,
				Cause: election.HolderLost, From: "c", Since: time.Second, Took: 200 * time.Millisecond,
			}},
		},
	}
}

func secondSample() election.Message {
	msg := firstSample()
	r := msg.Record
	r.Pace, r.Bids = election.Pace{InEffect: 2 * time.Second, Needs: time.Second, RoundTrip: 200 * time.Millisecond, Learnt: true, To: "c"}, true
	r.Links[0].Anchored, r.Links[0].Routed = true, true
	r.Groups[0].Reason.Partly, r.Groups[0].Offers[0].Reason.Partly = true, true
	r.Links[0].Neighbours = []election.Neighbour{{Addr: netip.MustParseAddr("192.0.2.200"), MAC: election.MAC{2, 0, 0, 0, 0, 200}}}
	r.Claims[0].Pinned = true
	return msg
}

func thirdSample() election.Message {
	msg := secondSample()
	msg.Record.Groups[0].Pool, msg.Record.Groups[0].Endpoints = true, set("192.0.2.100", "2001:db8::10")
	return msg
}

func fourthSample() election.Message {
	msg := thirdSample()
	msg.Record.Groups[0].Lowered, msg.Record.Groups[0].LoweredFor = 20, "link eth1: no carrier"
	msg.Record.Links[0].Virtual = []election.VirtualMAC{{MAC: election.MAC{0, 0, 0x5e, 0, 1, 51}, Addrs: set("192.0.2.10"), Foreign: true}}
	return msg
}

func fifthSample() election.Message {
	msg := fourthSample()
	msg.Record.Groups[0].Health = election.HealthPassing
	return msg
}

func sixthSample() election.Message {
	msg := fifthSample()
	msg.Record.Claims[0].FailedAt = 2 * time.Second
	return msg
}

func outboxSample() election.Message {
	msg := sixthSample()
	msg.Record.Outboxes = []election.Outbox{{Target: 1 << 31, Sent: []uint32{7, 1 << 30}, Sending: true, Tried: 9, TriedAs: 1 << 63}}
	return msg
}

func forgetSample() election.Message {
	msg := outboxSample()
	gone := netip.MustParseAddrPort("192.0.2.14:7947")
	msg.Search = election.Search{Host: gone, For: time.Second}
	msg.Sighting = election.Sighting{Search: msg.Search, Daemon: true, Kernel: true, Listed: true}
	msg.Record.TombstoneSum, msg.Record.Tombstones = 77, []election.Tombstone{{Host: gone, Name: "d", Serial: 2, Back: true}}
	return msg
}

func routedSample() election.Message {
	msg := forgetSample()
	msg.Record.Claims[0].Generation, msg.Record.Claims[0].DefendedBy = 41, netip.MustParseAddrPort("192.0.2.15:7947")
	return msg
}

func quorumSample() election.Message {
	msg := routedSample()
	msg.Ballot = &election.Ballot{Serial: 1 << 50, Addrs: set("192.0.2.10", "2001:db8::10"), For: time.Second, Voters: 1 << 63}
	msg.Vote = &election.Vote{Serial: 5, Granted: set("192.0.2.100"), Taken: set("2001:db8::20")}
	msg.Record.Voting = &election.Voting{Voters: []string{"192.0.2.11", "b", "c"}, Fence: time.Second, Waiting: true, Backers: []string{"b", "c"}}
	msg.Record.Groups[0].Quorum, msg.Record.Claims[0].Fenced = true, true
	return msg
}

func mustEncode(t testing.TB, msg election.Message) []byte {
	t.Helper()
	var record []byte
	var err error
	if msg.Record != nil {
		if record, err = cbor.Marshal(msg.Record); err != nil {
			t.Fatal(err)
		}
	}
	return encode(msg, record)
}

func decode(b []byte) (election.Message, error) {
	f, err := unpack(b)
	if err != nil {
		return election.Message{}, err
	}
	return f.Message, nil
}

func goldenPath(n int) string { return filepath.Join("testdata", fmt.Sprintf("message-%d.hex", n)) }

func golden(t testing.TB, n int) []byte {
	t.Helper()
	text, err := os.ReadFile(goldenPath(n))
	if err != nil {
		t.Fatal(err)
	}
	b, err := hex.DecodeString(strings.Join(strings.Fields(string(text)), ""))
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// leaves visits each field of a message that has no exported fields of its own.
func leaves(v reflect.Value, path string, visit func(path string, v reflect.Value)) {
	switch kind := v.Kind(); {
	case kind == reflect.Pointer && !v.IsNil():
		leaves(v.Elem(), path, visit)
	case kind == reflect.Slice && v.Len() > 0 && v.Type() != reflect.TypeFor[election.Set]():
		for i := range v.Len() {
			leaves(v.Index(i), path, visit)
		}
	case kind == reflect.Struct && v.Type().Field(0).IsExported():
		for i := range v.NumField() {
			leaves(v.Field(i), path+"."+v.Type().Field(i).Name, visit)
		}
	default:
		visit(path, v)
	}
}

// wantPrintable fails if any field of msg would print a control character.
func wantPrintable(t *testing.T, msg election.Message) {
	t.Helper()
	leaves(reflect.ValueOf(msg), "Message", func(path string, v reflect.Value) {
		if text := fmt.Sprint(v.Interface()); strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("%s prints as %q", path, text)
		}
	})
}

func TestEncodingHasNotChanged(t *testing.T) {
	got := mustEncode(t, sample())
	if *update {
		var text strings.Builder
		for line := range slices.Chunk(got, 32) {
			fmt.Fprintf(&text, "%x\n", line)
		}
		if err := os.WriteFile(goldenPath(len(samples)), []byte(text.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if want := golden(t, len(samples)); !bytes.Equal(got, want) {
		t.Errorf("got\n%x\nwant\n%x", got, want)
	}
}

func TestNewestSampleSetsEveryField(t *testing.T) {
	leaves(reflect.ValueOf(sample()), "Message", func(path string, v reflect.Value) {
		if v.IsZero() {
			t.Errorf("no sample sets %s", path)
		}
	})
}

func TestEverySampleIsStillRead(t *testing.T) {
	for i, want := range samples {
		if got, err := decode(golden(t, i+1)); err != nil || !reflect.DeepEqual(got, want()) {
			t.Errorf("sample %d: got %+v with %+v, %v", i+1, got, got.Record, err)
		}
	}
}

func TestConstantsOnTheWireHaveNotChanged(t *testing.T) {
	got := fmt.Sprintf("%d %d %d %x",
		[]election.Phase{election.Running, election.Starting, election.Stopping, election.Left},
		[]election.Tier{election.Fit, election.Flapped, election.Unsure, election.Unfit, election.Barred},
		[]election.ClaimState{election.Probing, election.Blocked, election.Adding, election.Held, election.Leaving, election.Removing},
		label("vipd"))
	if want := "[0 1 2 3] [0 10 20 30 40] [10 20 30 40 50 60] 13e753ab2976"; got != want {
		t.Errorf("phases, tiers, claim states and the default cluster's label are %s, want %s", got, want)
	}
}

func TestUnknownFieldsAreIgnored(t *testing.T) {
	var tree any
	if err := cbor.Unmarshal(golden(t, 1)[1:], &tree); err != nil {
		t.Fatal(err)
	}
	var extend func(node any)
	extend = func(node any) {
		switch node := node.(type) {
		case []any:
			for _, child := range node {
				extend(child)
			}
		case map[any]any:
			for _, child := range node {
				extend(child)
			}
			if _, isStruct := node[uint64(1)]; isStruct {
				node[90], node[91] = "later", map[int][]float64{1: {2.5}}
			}
		}
	}
	extend(tree)
	later, err := cbor.Marshal(tree)
	if err != nil || bytes.Count(later, []byte("later")) < 10 {
		t.Fatalf("not every level was extended: %x, %v", later, err)
	}
	if got, err := decode(append([]byte{wireFormat}, later...)); err != nil || !reflect.DeepEqual(got, firstSample()) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestBadMessagesAreRefused(t *testing.T) {
	whole := golden(t, 1)
	for n := range whole {
		if _, err := decode(whole[:n]); err == nil {
			t.Errorf("the first %d bytes were accepted", n)
		}
	}
	var huge election.Set
	if err := huge.UnmarshalBinary([]byte{0, 10, 0, 0, 0, 0xff, 0xff, 3}); err != nil {
		t.Fatal(err)
	}
	edit := func(change func(*election.Message)) []byte {
		msg := sample()
		change(&msg)
		return mustEncode(t, msg)
	}
	for name, b := range map[string][]byte{
		"a later format": append([]byte{wireFormat + 1}, whole[1:]...),
		"trailing bytes": append(whole, 0),
		"no sender":      edit(func(m *election.Message) { m.From = election.HostID{} }),
		"no instance":    edit(func(m *election.Message) { m.Instance = 0 }),
		"no stamp":       edit(func(m *election.Message) { m.Stamp = 0 }),
		"no name":        edit(func(m *election.Message) { m.Record.Name = "" }),
		"no lease":       edit(func(m *election.Message) { m.Record.Lease = 0 }),
		"vast claims":    edit(func(m *election.Message) { m.Record.Claims = slices.Repeat([]election.Claim{{Addrs: huge}}, 3) }),
		"vast transfers": edit(func(m *election.Message) { m.Transfers = slices.Repeat([]election.Transfer{{Addrs: huge}}, 3) }),
	} {
		if _, err := decode(b); err == nil {
			t.Errorf("a message with %s was accepted", name)
		}
	}
}

// By reflection, so that a field which is added later cannot be forgotten.
func TestEveryTextIsCleaned(t *testing.T) {
	// A command's output need not be UTF-8, and may be cut within a character.
	for _, nasty := range []string{"é\x1b[2J\n\u009b\u202e" + strings.Repeat("x", 2*maxText), "cut\xc3"} {
		msg := sample()
		zoned := netip.MustParseAddr("fe80::1").WithZone(nasty)
		leaves(reflect.ValueOf(&msg), "Message", func(path string, v reflect.Value) {
			switch v.Interface().(type) {
			case map[string]string:
				v.Set(reflect.ValueOf(map[string]string{nasty: nasty}))
			case netip.Addr:
				v.Set(reflect.ValueOf(zoned))
			case netip.AddrPort:
				if path != "Message.From" {
					v.Set(reflect.ValueOf(netip.AddrPortFrom(zoned, 1)))
				}
			}
			if v.Kind() == reflect.String {
				v.SetString(nasty)
			}
		})
		got, err := decode(mustEncode(t, msg))
		if err != nil {
			t.Fatal(err)
		}
		wantPrintable(t, got)
		if name := got.Record.Name; len(name) > maxText || name != "cut" && !strings.HasPrefix(name, "é?[2J???x") {
			t.Errorf("the name is %q", name)
		}
	}
}
