package balance

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"

	"vipd/internal/balance/rules"
	"vipd/internal/config"
	"vipd/internal/health"
)

func listed(backends ...config.Backend) facts {
	f := threeHosts()
	f.Config.Groups[0].Ports[0].Backends = backends
	return f
}

func liveAddrs(p plan) (addrs []netip.AddrPort) {
	for _, b := range p.rules.Services[0].Live() {
		addrs = append(addrs, b.Addr)
	}
	return addrs
}

func TestWhenABackupIsLive(t *testing.T) {
	regular, backup := backend(21), backend(22)
	type verdicts = map[netip.AddrPort]bool
	for name, c := range map[string]struct {
		healthy       verdicts
		wasLive, want netip.AddrPort
	}{
		"not beside another":           {healthy: verdicts{regular: true, backup: true}, wasLive: backup, want: regular},
		"when the other is down":       {healthy: verdicts{regular: false, backup: true}, want: backup},
		"not if it is down too":        {healthy: verdicts{regular: false, backup: false}},
		"not before the first verdict": {healthy: verdicts{backup: true}},
		"still, after a restart":       {wasLive: backup, want: backup},
		"still not, after a restart":   {healthy: verdicts{backup: true}, wasLive: regular, want: regular},
	} {
		f := listed(config.Backend{Addr: regular, Weight: 1}, config.Backend{Addr: backup, Weight: 1, Backup: true})
		f.wasLive = map[rules.Target]bool{{Service: service, Backend: c.wasLive}: true}
		for key := range makePlan(f).checks {
			if healthy, known := c.healthy[key.backend]; known {
				f.verdicts[key] = health.Result{Healthy: healthy}
			}
		}
		var want []netip.AddrPort
		if c.want.IsValid() {
			want = append(want, c.want)
		}
		if got := liveAddrs(makePlan(f)); !slices.Equal(got, want) {
			t.Errorf("%s: %v are live, want %v", name, got, want)
		}
	}
}

func TestTheHolderIsListedOnce(t *testing.T) {
	loopback := config.Backend{Addr: netip.MustParseAddrPort("127.0.0.1:80"), Weight: 1, Backup: true}
	for weight, wantBackup := range []bool{true, false} {
		f := listed(loopback, config.Backend{Addr: backend(11), Weight: weight})
		f.pass()
		want := []rules.Backend{{Addr: backend(11), Weight: 1, Live: true, Local: true, Backup: wantBackup}}
		if got := makePlan(f).rules.Services[0].Backends; !slices.Equal(got, want) {
			t.Errorf("beside its own address at weight %d: got %+v", weight, got)
		}
	}
}

func TestSubnetOfABackend(t *testing.T) {
	cfg := &config.Config{Groups: []config.Group{{Addresses: []config.Address{{Addr: vip}, {Addr: netip.MustParseAddr("10.1.0.1"), Bits: 24}}}}}
	subnets := knownSubnets(cfg, []netip.Prefix{netip.MustParsePrefix("10.0.0.5/8")})
	for addr, want := range map[string]string{"10.1.0.9": "10.1.0.0/24", "10.2.0.9": "10.0.0.0/8", "192.0.2.9": "192.0.2.9/32"} {
		if got := fmt.Sprint(subnetOf(netip.MustParseAddr(addr), subnets)); got != want {
			t.Errorf("%s: got %s, want %s", addr, got, want)
		}
	}
}
