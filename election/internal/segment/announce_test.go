package segment

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"vipd/election/internal/record"
	"vipd/election/internal/settings"
)

// announcements lists when they went out, counted from the first, and marks ARP's reply form.
func (h *host) announcements() string {
	var list []string
	frames := h.framesOf(Announcement, AnnouncementReply)
	for _, f := range frames {
		text := (f.at - frames[0].at).Round(ms).String()
		if f.Kind == AnnouncementReply {
			text += "(reply)"
		}
		list = append(list, text)
	}
	return fmt.Sprint(list)
}

// advertiseAll has the kernel add every address of the file.
func (h *host) advertiseAll() {
	h.run(2 * ms)
	for _, e := range h.Catalog.Entries() {
		h.open(e, record.Adding)
		h.Advertise(e)
	}
	h.step()
}

func addresses(n byte) (all []settings.Address) {
	for i := range n {
		all = append(all, settings.Address{Addr: ip(100 + i)})
	}
	return all
}

func TestANewAddressIsAnnouncedAtOnceAndThenRepeated(t *testing.T) {
	for addr, times := range map[string]string{
		"192.0.2.100":   "[0s 0s(reply) 100ms 1s(reply) 3s]",
		"2001:db8::100": "[0s 100ms 1s 3s]",
	} {
		h := locate(t, settings.Address{Addr: netip.MustParseAddr(addr)}, []Link{ethernet(1, "eth0", "192.0.2.5/24", "2001:db8::5/64")})
		h.advertiseAll()
		want(t, "reported as advertised", h.claims.State(h.Catalog.Entries()[0]), record.Held)
		h.Acquired(h.Catalog.Entries())
		h.run(10 * time.Second)
		want(t, addr, h.announcements(), times)
	}
}

func TestRepeatsStopOnceAnotherHostMayHaveTheAddress(t *testing.T) {
	for name, event := range map[string]func(*host){
		"it is leaving":   func(h *host) { h.claims.states[h.entry()] = record.Leaving },
		"it is withdrawn": func(h *host) { h.claims.Yield(h.entry()) },
		"it is outranked": func(h *host) { h.claims.outranked = true },
	} {
		h := holding(t)
		h.Readvertise(h.Catalog.Entries())
		h.run(500 * ms)
		event(h)
		h.run(5 * time.Second)
		want(t, name, h.announcements(), "[0s 0s(reply) 100ms]")
	}
}

func TestAfterAStallRepeatsWaitForNewsFromTheMembers(t *testing.T) {
	h := holding(t)
	h.Readvertise(h.Catalog.Entries())
	h.run(500 * ms)
	h.now += time.Second
	h.run(time.Second)
	want(t, "the times", h.announcements(), "[0s 0s(reply) 100ms 1.86s(reply)]")
}

func TestARateSpacesTheAnnouncements(t *testing.T) {
	h := newHost(t)
	h.configure(settings.Settings{Rate: 10}, addresses(4)...)
	h.advertiseAll()
	h.run(time.Second)
	// The first gap is short by a timer's error.
	want(t, "the times", h.announcements(), "[0s 98ms 198ms 298ms]")
}

func TestManyAnnouncementsAreSentInShortStepsWithNoPause(t *testing.T) {
	h := newHost(t)
	h.configure(settings.Settings{}, addresses(100)...)
	h.advertiseAll()
	want(t, "in the first step", h.count(Announcement, everyone), 64)
	want(t, "the sleep", h.Clock.Sleep(), 0)
	h.step()
	want(t, "in two steps", h.count(Announcement, everyone), 100)
}

func TestAHolderAnnouncesAgainWhen(t *testing.T) {
	for name, event := range map[string]func(*host){
		"its MAC changes": func(h *host) {
			l := eth0()
			l.MACs[0] = mac(6)
			h.SetLinks([]Link{l})
		},
		"its link comes back":      func(h *host) { h.SetLinks([]Link{down(eth0())}); h.SetLinks([]Link{eth0()}) },
		"it meets a host that ran": func(h *host) { h.join(2) },
	} {
		h := holding(t)
		event(h)
		h.run(500 * ms)
		want(t, name, h.announcements(), "[0s 0s(reply) 100ms]")
	}
}

func TestAHolderRefreshesEveryFourSecondsWhileAMemberIsOutOfTouch(t *testing.T) {
	for _, tc := range []struct {
		name      string
		setUp     func(*host)
		refreshes int
	}{
		{"with all in touch", func(*host) {}, 1},
		{"with one out of touch", func(h *host) { h.Peers.List(nil, 1); h.gateway() }, 3},
		{"but not if it may be deaf", func(h *host) { h.Peers.List(nil, 1) }, 0},
	} {
		h := newHost(t)
		tc.setUp(h)
		h.run(10 * ms)
		h.open(h.entry(), record.Held)
		h.configure(settings.Settings{Refresh: 10 * time.Second}, addresses(1)...)
		h.run(13 * time.Second)
		want(t, tc.name, h.count(Announcement, everyone), tc.refreshes)
	}
}
