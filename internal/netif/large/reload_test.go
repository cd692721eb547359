package large

import (
	"fmt"
	"testing"

	"vipd/internal/lab"
)

func TestAReloadThatNamesAGuestMovesNothing(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	hosts := lab.Hosts{l.Host("a", l.LAN), l.Host("b", l.LAN)}
	web, added := l.Addr(10), l.Segment().Addr(10)
	configure := func(more string) {
		hosts.Configure(lab.Config{Peers: hosts, Body: fmt.Sprintf("groups:\n  web: {addresses: [%q%s]}", web, more)})
	}
	for _, h := range hosts {
		host{Host: h, t: t}.addGuests(10, 0)
	}
	configure("")
	hosts.Start()
	holder := l.WaitHolder(web)
	for _, h := range hosts {
		lab.Eventually(t, "the holder to be known", func() bool { return h.Status().Holder(web) == holder.Name })
	}

	configure(fmt.Sprintf(", {address: %q, interface: g9}", added))
	holder.MustVipd("reload")
	lab.Eventually(t, "the new address", func() bool { return holder.Holds(added) })
	if lines := holder.LogLines("released"); len(lines) > 0 || !holder.Holds(web) {
		t.Errorf("the address has moved: %q", lines)
	}
}
