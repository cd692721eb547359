package e2e

import (
	"testing"

	"vipd/internal/lab"
)

func TestFailover(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		s := newSite(t, l)
		holder, standby := s.start()
		if routes := holder.BulkRoutes(); len(routes) != 4 || s.onLinks(holder) > 0 {
			t.Errorf("the holder has the routes %v and %d ordinary addresses, want 4 routes and none", routes, s.onLinks(holder))
		}
		observer, stream := l.Observe(s.addrs...), s.client.Stream(s.addrs[5])
		stream.WaitServedBy(holder)
		holder.Cut()
		stream.WaitServedBy(standby)
		s.waitHolds(standby)
		if seen := observer.Stop(); seen.Moves != len(s.addrs) || seen.Overlaps > 0 {
			t.Errorf("the kernels saw %v", seen)
		}
	})
}
