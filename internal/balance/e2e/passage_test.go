//go:build vm

package e2e

import (
	"testing"

	"vipd/internal/config"
	"vipd/internal/lab"
)

// The table and the IPVS services change one after the other. Eight clients keep the
// guest busy, which makes that take long, and some connections begin in between.
func TestVMBalanceChangesFailNobody(t *testing.T) {
	w := newWorld(t, config.EngineIPVS)
	lb, x, y, client := w.Host("lb"), w.Host("x"), w.Host("y"), w.Client()
	serveAll(lab.Hosts{lb, x, y}, 80)
	w.configure(lab.Hosts{lb}, `addresses: $VIPS`)
	lb.Start()
	w.holder()

	var finishes []func() tally
	for range 8 {
		finishes = append(finishes, w.keepAsking(client, w.fronts(80)))
	}
	for range 3 {
		for _, step := range []struct {
			ports  string
			server *lab.Host
		}{
			{`, ports: [{port: 80, backends: [$x:80], check: none}]`, x},
			{`, ports: [{port: 80, backends: [$y:80], check: none}]`, y},
			{``, lb},
		} {
			w.configure(lab.Hosts{lb}, `addresses: $VIPS`+step.ports)
			lb.MustVipd("reload")
			w.waitTally(w.tcp, client, w.fronts(80), even(1, step.server))
		}
		lab.Eventually(t, "the rules to go", func() bool { return w.clean(lb) })
	}
	for _, finish := range finishes {
		if got := finish(); got[""] > 0 {
			t.Errorf("some connections failed: %v", got)
		}
	}
}
