package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"vipd/election"
)

// A daemon gives each link two seconds for its first reply. A lost carrier needs none of them.
func TestAnUplinksCarrierCountsSoonAfterAStart(t *testing.T) {
	for name, gateway := range map[string]string{"with a gateway": withGateway, "with none": withoutGateway} {
		for _, age := range []time.Duration{300 * time.Millisecond, 700 * time.Millisecond, 1500 * time.Millisecond} {
			t.Run(fmt.Sprint(name, " after ", age), func(t *testing.T) {
				eachCluster(t, []int{2, 3}, gateway+" second main wiring bridge talks true", func(w *world, holder *node) {
					restart := w.begin(fault{kind: "restart", lasts: time.Millisecond, a: holder.index})
					for holder.born < restart.at {
						w.advance()
					}
					w.wait(age)
					if outage := w.outageAfter(fault{kind: "carrier", a: holder.index, link: 2}); outage > w.failover {
						t.Errorf("an outage of %v", outage)
					}
				})
			})
		}
	}
}

func TestAnUplinksCarrierCountsOnItsNewPort(t *testing.T) {
	eachCluster(t, []int{2, 3}, withGateway+" second main wiring bridge talks true", func(w *world, holder *node) {
		next := w.standbyOf(holder)
		w.recable(next)
		w.wait(5 * time.Second)
		w.begin(fault{kind: "move", lasts: time.Second, b: next.index})
		if w.wait(3 * time.Second); !w.mainGroupOn(next) {
			t.Fatal("the group did not move")
		}
		if outage := w.outageAfter(fault{kind: "carrier", a: next.index, link: 2}); outage > w.failover {
			t.Errorf("an outage of %v", outage)
		}
	})
}

// A host does not listen on a link that it does not use, so it still knows the old port.
func TestABridgeThatComesBackIntoUseIsNotJudgedByItsOldUplink(t *testing.T) {
	eachCluster(t, []int{2, 3}, withGateway+" second odd wiring bridge", func(w *world, _ *node) {
		holder := w.nodes[0] // it has no other group on the second link
		w.begin(fault{kind: "move", lasts: time.Second, b: holder.index})
		w.wait(3 * time.Second)
		reload := func(h *node, addresses []election.Address) {
			h.file.Groups[1].Addresses = addresses
			w.deliver(h, election.Configured{Settings: w.settings(h)})
		}
		all := holder.file.Groups[1].Addresses
		for _, h := range w.hostNodes() {
			reload(h, slices.Delete(slices.Clone(all), 1, 2))
		}
		w.wait(3 * time.Second)
		w.recable(holder)
		w.wait(4 * time.Second)
		since := holder.acquired[w.vips[0]]
		reload(holder, all)
		if w.wait(5 * time.Second); !w.mainGroupOn(holder) || holder.acquired[w.vips[0]] != since {
			t.Error("the holder has let go")
		}
	})
}
