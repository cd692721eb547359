package dns

import (
	"fmt"
	"net/netip"
	"testing"

	"github.com/miekg/dns"

	"vipd/election"
	"vipd/internal/config"
	"vipd/internal/kube"
	"vipd/internal/settings"
	"vipd/internal/snapshot"
)

// cluster has one host for each of the settings, all candidates for a group whose IPv6
// address is held and whose IPv4 address is not. Zero settings stand for the first release.
func cluster(all ...config.DNS) *snapshot.Snapshot {
	vips := addrs("192.0.2.100", "2001:db8::100")
	file := func(d config.DNS) *config.Config {
		return &config.Config{DNS: d, Groups: []config.Group{{Name: "web", Addresses: []config.Address{{Addr: vips[0]}, {Addr: vips[1]}}}}}
	}
	snap := snapshot.OfFile(file(all[0]), "")
	snap.Members, snap.Groups[0].Addresses[1].Holder = nil, 0
	for i, d := range all {
		standing := election.GroupRecord{Name: "web", Offers: []election.Offer{{Addrs: election.NewSet(vips...)}}}
		if d != (config.DNS{}) {
			standing.Terms = settings.From(file(d), "", kube.Node{}).Groups[0].Terms
		}
		snap.Members = append(snap.Members, election.MemberView{
			ID: netip.MustParseAddrPort(fmt.Sprintf("192.0.2.%d:7947", i+1)), State: election.Alive,
			Record: &election.Record{Groups: []election.GroupRecord{standing}},
		})
	}
	return snap
}

func TestAFamilyIsDeniedOnlyIfNoHostCanServeIt(t *testing.T) {
	on := config.DNS{Listen: ":53", Zone: "example"}
	snap := cluster(on, on)
	snap.Members[0].Record.Groups[0].Tier = election.Barred
	for state, wantA := range map[election.MemberState]string{election.Alive: "SERVFAIL", election.Silent: "SERVFAIL", election.Dead: "NOERROR aa SOA/0"} {
		snap.Members[1].State = state
		z := newZone(new(Answers).Next(snap))
		for kind, want := range map[uint16]string{dns.TypeA: wantA, dns.TypeAAAA: "NOERROR aa 2001:db8::100", dns.TypeMX: "NOERROR aa SOA/0"} {
			var reply dns.Msg
			if z.answer(question("web.example.", kind).Question[0], &reply); summary(reply) != want {
				t.Errorf("%s, with a candidate that is %s: got %q, want %q", dns.TypeToString[kind], state, summary(reply), want)
			}
		}
	}
}

func TestOnlyHostsThatServeTheZoneAreItsServers(t *testing.T) {
	snap := cluster(
		config.DNS{Listen: ":53", Zone: "example"},
		config.DNS{Zone: "example"},
		config.DNS{Listen: ":53", Zone: "other"},
		config.DNS{Listen: ":5353", Zone: "example"},
		config.DNS{Listen: "127.0.0.1:53", Zone: "example"},
		config.DNS{Listen: "[2001:db8::6]:53", Zone: "Example."},
		config.DNS{},
	)
	if got := fmt.Sprint(new(Answers).Next(snap).Servers); got != "[192.0.2.1 2001:db8::6 192.0.2.7]" {
		t.Errorf("got %s", got)
	}
}
