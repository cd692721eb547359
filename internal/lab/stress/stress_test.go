//go:build tools

package stress

import (
	"runtime"
	"testing"
	"time"

	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

func TestLossAndBusyCPUsMoveNothing(t *testing.T) {
	lab.EachFamily(t, func(t *testing.T, l *lab.Lab) {
		const loss, length = 20, 2 * time.Minute
		l.Gateway()
		hosts, client, vips := l.Hosts("a", "b", "c"), l.Client(), l.Addrs(100, 3)
		hosts.Configure(lab.Config{Peers: hosts, Body: lab.Group("web", vips...) + "    mode: spread"})
		hosts.Start()
		hosts.WaitJoined()
		l.WaitPlacement(vips...)
		stream, observer := client.StreamEvery(vips[0], 10*time.Millisecond), l.Observe(vips...)

		var burners []*lab.Process
		for range runtime.NumCPU() {
			burners = append(burners, client.Spawn("timeout", "150", "sh", "-c", "while :; do :; done"))
		}
		l.Loss(loss)
		time.Sleep(length)

		traffic, holding := stream.Stop(), observer.Stop()
		t.Logf("%d changes of address in %v; %v", len(holding.Changes), length, traffic)
		if len(holding.Changes) > 0 {
			t.Errorf("want no address added or removed: %v", holding)
		}
		// A request and its answer each run the risk, so about 36% are lost.
		if traffic.Lost*100 < traffic.Sent*loss || traffic.Lost*2 > traffic.Sent {
			t.Errorf("the loss was not the one asked for: %v", traffic)
		}
		for _, p := range burners {
			if !p.Running() {
				t.Errorf("a CPU was not kept busy: %v", p.Wait())
			}
		}
	})
}
