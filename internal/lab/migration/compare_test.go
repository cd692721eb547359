//go:build tools

package migration

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"vipd/internal/lab"
)

// An outcome is who holds the addresses after a step, and what the scripts were told in it.
type outcome struct {
	holder string
	told   string // lines, with "; " between them
}

// A step must have the same outcome for both programs, unless it lists a difference.
type step struct {
	name string
	do   func(*site)
	outcome
	differs *difference
}

// A difference is vipd's outcome, where that is meant not to be keepalived's.
type difference struct {
	outcome
	note string // words of the importer's note about it
}

// The importer's notes on the differences.
const (
	noBackupFirst = "A host that takes the addresses as it starts is not told BACKUP first."
	quietStandby  = "None runs when a standby fails, recovers or stops."
	fixedPriority = "the priority that notify is told It is the number in the file."
	toldTwice     = "they can be told the same state twice in a row"
	givesWay      = "of its weighted checks, plus 0.5 s. In keepalived the addresses stay."
	servesTheRest = "one still serves the addresses on its other links, and is told MASTER."
)

// settle outlasts a round of checks and keepalived's wait for a missing advert.
const (
	adverts = "advert_int 0.4"
	settle  = 2500 * time.Millisecond
)

// compare takes keepalived and vipd through the same steps, each in a lab of its
// own. Beside the outcomes, the routes, the rules and the client's view must be the same.
func compare(t *testing.T, build func(*site), steps ...step) {
	t.Parallel()
	var families sync.WaitGroup
	defer families.Wait()
	for _, family := range []lab.Family{lab.IPv4, lab.IPv6} {
		families.Go(func() {
			t.Run(string(family), func(t *testing.T) {
				var programs sync.WaitGroup
				var ofKeepalived, ofVipd map[string][]string
				programs.Go(func() {
					t.Run("keepalived", func(t *testing.T) { ofKeepalived = play(newSite(t, family, false), build, steps) })
				})
				t.Run("vipd", func(t *testing.T) { ofVipd = play(newSite(t, family, true), build, steps) })
				programs.Wait()
				if ofKeepalived == nil || ofVipd == nil {
					return // one failed, or -run left it out
				}
				if diff := cmp.Diff(ofKeepalived, ofVipd); diff != "" {
					t.Errorf("(-keepalived +vipd):\n%s", diff)
				}
				t.Logf("after %s: %q", steps[1].name, ofKeepalived[steps[1].name])
			})
		})
	}
}

// play returns the facts after each step.
func play(s *site, build func(*site), steps []step) map[string][]string {
	build(s)
	facts := map[string][]string{}
	for i, st := range steps {
		want := st.outcome
		if s.runsVipd && st.differs != nil {
			want = st.differs.outcome
			s.requireNote(st.differs.note)
		}
		s.lab.Notef("step: %s", st.name)
		before := s.holders()
		st.do(s)
		s.await(st.name, want, before == want.holder || i == len(steps)-1)
		// keepalived has nothing to compare with a host that serves a part of its group.
		hosts := slices.DeleteFunc(lab.Hosts{s.a, s.b}, func(h *lab.Host) bool {
			return h == s.dead || st.differs != nil && st.differs.holder == h.Name+inPart
		})
		facts[st.name] = s.facts(want.holder, hosts)
	}
	return facts
}

// await waits for an outcome. Where the holder is to stay, or no later step would notice a
// change, it must last.
func (s *site) await(name string, want outcome, stays bool) {
	told := slices.Sorted(strings.SplitSeq(want.told, "; "))
	told = slices.DeleteFunc(told, func(line string) bool { return line == "" })
	reached := func() bool { return s.holders() == want.holder && slices.Equal(s.told(), told) }
	defer func() {
		if s.t.Failed() {
			s.t.Logf("%s: the holder is %q, and the scripts were told %q", name, s.holders(), s.told())
		}
	}()
	what := fmt.Sprintf("holder %q, and scripts told %q, after %s", want.holder, told, name)
	lab.Eventually(s.t, what, reached)
	if stays {
		lab.Consistently(s.t, settle, what, reached)
	}
	s.toldBefore += len(told) // a late line counts against the next step
}

// plainPair puts the hosts on one segment with a gateway and a client, and
// returns the virtual address with its prefix length.
func plainPair(s *site) netip.Prefix {
	s.a, s.b, s.client = s.lab.Host("a"), s.lab.Host("b"), s.lab.Client()
	s.lab.Gateway()
	s.vips = []netip.Addr{s.lab.Addr(10)}
	return netip.PrefixFrom(s.vips[0], s.lab.LAN.Subnet().Bits())
}

const unicast = "unicast_src_ip SELF\nunicast_peer {\nPEER\n}"

func probe(name string, weight int) string {
	return fmt.Sprintf("vrrp_script %s {\nscript \"DIR/probe %[1]s\"\ntimeout 10\nweight %d\n}\n", name, weight)
}

func TestWeightedPairAsKeepalived(t *testing.T) {
	build := func(s *site) {
		s.configure(probe("minor", -20) + probe("major", -40) + probe("vital", 0) + fmt.Sprintf(`
			vrrp_instance web {
				interface eth0
				virtual_router_id 51
				priority PRIORITY
				%s
				virtual_ipaddress {
					%s
				}
				track_script {
					minor
					major
					vital
				}
				notify DIR/tell
			}`, adverts, plainPair(s)))
	}
	compare(t, build,
		step{"a starts", func(s *site) { s.start(s.a) }, outcome{"a", "a INSTANCE web BACKUP 150; a INSTANCE web MASTER 150"},
			&difference{outcome{"a", "a INSTANCE web MASTER 150"}, noBackupFirst}},
		step{"b starts", func(s *site) { s.start(s.b) }, outcome{"a", "b INSTANCE web BACKUP 100"}, nil},
		step{"one weight is too little", func(s *site) { s.fail(s.a, "major") }, outcome{"a", ""}, nil},
		step{"two weights are enough", func(s *site) { s.fail(s.a, "minor") }, outcome{"b", "a INSTANCE web BACKUP 90; b INSTANCE web MASTER 100"},
			&difference{outcome{"b", "a INSTANCE web BACKUP 150; b INSTANCE web MASTER 100"}, fixedPriority}},
		step{"b fails while a is lower", func(s *site) { s.fail(s.b, "vital") }, outcome{"a", "a INSTANCE web MASTER 90; b INSTANCE web FAULT 100"},
			&difference{outcome{"a", "a INSTANCE web MASTER 150; b INSTANCE web FAULT 100"}, fixedPriority}},
		step{"a recovers", func(s *site) { s.pass(s.a, "minor"); s.pass(s.a, "major") }, outcome{"a", ""}, nil},
		step{"b recovers", func(s *site) { s.pass(s.b, "vital") }, outcome{"a", "b INSTANCE web BACKUP 100"},
			&difference{outcome{"a", ""}, quietStandby}},
		step{"b stops", func(s *site) { s.stop(s.b) }, outcome{"a", "b INSTANCE web STOP 100"},
			&difference{outcome{"a", ""}, quietStandby}},
		step{"the last host fails", func(s *site) { s.fail(s.a, "vital") }, outcome{"", "a INSTANCE web FAULT 150"}, nil},
		step{"b starts unfit", func(s *site) { s.fail(s.b, "vital"); s.start(s.b) }, outcome{"", "b INSTANCE web FAULT 100"}, nil},
	)
}

func TestWeightsWithNopreemptAsKeepalived(t *testing.T) {
	build := func(s *site) {
		s.configure(probe("bonus", 60) + fmt.Sprintf(`
			vrrp_instance web {
				interface eth0
				virtual_router_id 51
				priority PRIORITY
				nopreempt
				%s
				%s
				virtual_ipaddress {
					%s
				}
				track_script {
					bonus
				}
			}`, adverts, unicast, plainPair(s)))
	}
	compare(t, build,
		step{"a starts", func(s *site) { s.start(s.a) }, outcome{"a", ""}, nil},
		step{"b starts", func(s *site) { s.start(s.b) }, outcome{"a", ""}, nil},
		step{"a loses its bonus", func(s *site) { s.fail(s.a, "bonus") }, outcome{"a", ""}, &difference{outcome{"b", ""}, givesWay}},
	)
}

// gateway is a sync group of an inside and an outside instance, with routes and rules.
func gateway(s *site) {
	r := s.lab.Routers()
	s.a, s.b, s.client, s.vips = r.Hosts[0], r.Hosts[1], r.Client, []netip.Addr{r.Inside, r.Outside}
	far, dark, linkLocal, family := "10.1.0.0/16", "10.2.0.0/16", "", ""
	if r.Inside.Is6() {
		far, dark, linkLocal, family = "fd00:1::/32", "fd00:2::/32", "fe80::1/64", "inet6"
		s.vips = append(s.vips, netip.MustParseAddr("fe80::1"))
	}
	s.configure(strings.NewReplacer(
		"ADVERTS", adverts, "INSIDE", r.Inside.String(), "OUTSIDE", r.Outside.String(), "LINK_LOCAL", linkLocal, "FAMILY", family,
		"LAN", s.lab.LAN.Subnet().String(), "ROUTER", r.Provider.Addr().String(), "FAR", far, "DARK", dark,
	).Replace(probe("ignored", -90) + probe("uplink", 60) + `
		vrrp_sync_group gateway {
			group {
				inside
				outside
			}
			track_script {
				uplink
			}
			notify DIR/tell
			notify_master "DIR/whoIs master" nobody
			notify_backup "DIR/whoIs backup"
			notify_fault "DIR/whoIs fault"
			notify_stop "DIR/whoIs stop" daemon
		}
		vrrp_instance inside {
			interface eth0
			virtual_router_id 51
			priority PRIORITY
			ADVERTS
			` + unicast + `
			virtual_ipaddress {
				LINK_LOCAL
				INSIDE
			}
			track_script {
				ignored
			}
		}
		vrrp_instance outside {
			interface eth1
			virtual_router_id 52
			priority PRIORITY
			ADVERTS
			virtual_ipaddress {
				OUTSIDE
			}
			virtual_routes {
				default via ROUTER dev eth1 table 100
				LAN dev eth0 table 100
				FAR via ROUTER metric 7
				blackhole DARK
			}
			virtual_rules {
				from LAN table 100
				to FAR table 100 priority 500
				fwmark 7 table 100 FAMILY
			}
		}`))
	if s.mayRepeat = s.runsVipd; s.mayRepeat {
		s.requireNote(toldTwice)
	}
}

func TestSyncGroupGatewayAsKeepalived(t *testing.T) {
	master := func(host string) string { return host + " GROUP gateway MASTER 0; " + host + " master as nobody" }
	backup := func(host string) string { return host + " GROUP gateway BACKUP 0; " + host + " backup as root; " }
	const stop = "b GROUP gateway STOP 0; b stop as daemon"
	compare(t, gateway,
		step{"a starts", func(s *site) { s.start(s.a) }, outcome{"a", backup("a") + master("a")},
			&difference{outcome{"a", master("a")}, noBackupFirst}},
		step{"b starts", func(s *site) { s.start(s.b) }, outcome{"a", backup("b")}, nil},
		step{"an instance's weight is ignored", func(s *site) { s.fail(s.a, "ignored") }, outcome{"a", ""}, nil},
		step{"the group's weight counts", func(s *site) { s.fail(s.a, "uplink") }, outcome{"b", backup("a") + master("b")}, nil},
		step{"a takes the group back", func(s *site) { s.pass(s.a, "uplink") }, outcome{"a", backup("b") + master("a")}, nil},
		step{"a loses its outside link", func(s *site) { s.a.Link(1).Unplug() },
			outcome{"b", "a GROUP gateway FAULT 0; a fault as root; " + master("b")}, nil},
		step{"b stops", func(s *site) { s.stop(s.b) }, outcome{"", stop},
			&difference{outcome{"a" + inPart, master("a") + "; " + stop}, servesTheRest}},
	)
}

// keepalived logs that it ignores this weight, and then applies it.
func TestALinksWeightInASyncGroupAsKeepalived(t *testing.T) {
	build := func(s *site) {
		vip, spare := plainPair(s), s.lab.Segment()
		s.a.Plug(spare)
		s.b.Plug(spare)
		s.vips = append(s.vips, s.lab.Addr(20))
		text := "vrrp_sync_group both {\ngroup {\nweb1\nweb2\n}\n}\n"
		for i, addr := range s.vips {
			text += fmt.Sprintf(`
				vrrp_instance web%d {
					interface eth0
					virtual_router_id %[1]d
					priority PRIORITY
					%s
					virtual_ipaddress {
						%s
					}
					track_interface {
						eth1 weight -100
					}
				}`, i+1, adverts, netip.PrefixFrom(addr, vip.Bits()))
		}
		s.configure(text)
	}
	compare(t, build,
		step{"a starts", func(s *site) { s.start(s.a) }, outcome{"a", ""}, nil},
		step{"b starts", func(s *site) { s.start(s.b) }, outcome{"a", ""}, nil},
		step{"a loses the link", func(s *site) { s.a.Link(1).Unplug() }, outcome{"b", ""}, nil},
		step{"b loses it too", func(s *site) { s.b.Link(1).Unplug() }, outcome{"a", ""}, nil},
	)
}

func TestVirtualMACAsKeepalived(t *testing.T) {
	build := func(s *site) {
		s.configure(fmt.Sprintf(`
			vrrp_instance web {
				interface eth0
				virtual_router_id 51
				use_vmac
				priority PRIORITY
				%s
				virtual_ipaddress {
					%s
				}
				notify_master "DIR/tell master"
				notify_stop "DIR/tell stop"
			}`, adverts, plainPair(s)))
		if !s.runsVipd { // keepalived leaves this to the operator; without it, a holder's own ARP requests show its own MAC
			s.a.Sysctl("net.ipv4.conf.eth0.arp_announce", "2")
			s.b.Sysctl("net.ipv4.conf.eth0.arp_announce", "2")
		}
	}
	compare(t, build,
		step{"a starts", func(s *site) { s.start(s.a) }, outcome{"a", "a master"}, nil},
		step{"b starts", func(s *site) { s.start(s.b) }, outcome{"a", ""}, nil},
		step{"a stops", func(s *site) { s.stop(s.a) }, outcome{"b", "a stop; b master"}, nil},
		step{"a starts again", func(s *site) { s.start(s.a) }, outcome{"a", "a master"}, nil},
		step{"a loses power", func(s *site) { s.powerOff(s.a) }, outcome{"b", "b master"}, nil},
	)
}
