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
