package dns

import (
	"fmt"
	"net/netip"
	"testing"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/snapshot"
)

func TestWhatIsInDoubtStaysAsItWas(t *testing.T) {
	cfg := &config.Config{DNS: config.DNS{Listen: ":53"}, Groups: []config.Group{
		{Name: "each", Mode: config.Host}, {Name: "web", Addresses: []config.Address{{Addr: netip.MustParseAddr("192.0.2.10")}}},
	}}
	const listed, unlisted = "map[each:[192.0.2.1] web:[192.0.2.10]]", "map[each:[] web:[]]"
	var answers Answers
	for i, step := range []struct {
		code election.Code // against this host; pending checks go with a moving address
		want string
	}{
		{election.ChecksPending, unlisted}, {"", listed}, {election.ChecksPending, listed}, {election.Unhealthy, unlisted}, {election.ChecksPending, unlisted},
	} {
		snap, doubt := snapshot.OfFile(cfg, ""), step.code == election.ChecksPending
		standing, address := election.GroupRecord{Name: "each", Reason: election.Reason{Code: step.code}}, &snap.Groups[1].Addresses[0]
		if address.Moving = doubt; step.code == "" {
			address.Holder = 0
		} else {
			standing.Tier = election.Unfit
		}
		snap.Members[0].ID = netip.MustParseAddrPort("192.0.2.1:7947")
		snap.Members[0].Record = &election.Record{Groups: []election.GroupRecord{standing}}
		data := answers.Next(snap)
		if fmt.Sprint(data.Groups) != step.want || data.Unsure["each"] != doubt || data.Unsure["web"] != doubt {
			t.Errorf("step %d: got %+v, want %s", i, data, step.want)
		}
	}
}

func TestALinkLocalAddressIsNoAnswer(t *testing.T) {
	vips := addrs("2001:db8::10", "fe80::1")
	snap := snapshot.OfFile(&config.Config{DNS: config.DNS{Listen: ":53"}, Groups: []config.Group{
		{Name: "web", Addresses: []config.Address{{Addr: vips[0]}, {Addr: vips[1]}}},
	}}, "")
	snap.Groups[0].Addresses[0].Holder, snap.Groups[0].Addresses[1].Holder = 0, 0
	if got := fmt.Sprint(new(Answers).Next(snap).Groups["web"]); got != "[2001:db8::10]" {
		t.Errorf("got %s", got)
	}
}
