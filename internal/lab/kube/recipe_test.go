//go:build kube

package kube

import (
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"vipd/internal/lab"
)

// The recipe names three hosts. The third runs vipd, but never joins Kubernetes.
func TestKubeadmRecipe(t *testing.T) {
	t.Parallel()
	l := lab.New(t, lab.IPv4)
	hosts, vip := l.Hosts("m1", "m2", "m3"), l.Addr(10)
	store, user := l.Host("etcd"), l.Client()
	l.Gateway()
	for _, h := range hosts {
		h.WriteConfig(strings.NewReplacer(
			"<output of vipd keygen>", lab.Key,
			"/etc/kubernetes/", filepath.Join(h.Dir, "etc/kubernetes")+"/",
		).Replace(lab.Recipe(t, "recipes.md", "kubeadm")))
	}
	// Each API server has a port of etcd to itself, so that one alone can lose it.
	first := &apiServer{t: t, host: hosts[0], etcd: netip.AddrPortFrom(store.Addr(), 12379)}
	second := &apiServer{t: t, host: hosts[1], etcd: netip.AddrPortFrom(store.Addr(), 22379)}
	startEtcd(store, first.etcd.Port(), second.etcd.Port())

	// kubeadm init needs the address before any certificate exists.
	first.host.Start()
	l.WaitHolder(vip)
	makeCertificates(t, first.host, vip)
	first.start()
	waitHealthy(t, first.host)

	hosts[1:].Start()
	for _, shared := range []string{"ca.crt", "ca.key", "sa.key", "sa.pub"} { // as kubeadm join fetches them
		second.host.WriteFile("etc/kubernetes/pki/"+shared, readFile(t, pkiFile(first.host, shared)))
	}
	makeCertificates(t, second.host, vip)
	second.start()
	waitHealthy(t, second.host)
	hosts.WaitJoined()

	connect := func(addr netip.Addr, token string) *client {
		c := newClient(t, user, netip.AddrPortFrom(addr, apiPort), pkiFile(first.host, "ca.crt"), token)
		c.transport.DisableKeepAlives = true
		return c
	}
	for _, h := range hosts[:2] {
		if err := connect(h.Addr(), "").try(http.MethodGet, "/readyz", nil, nil); !refusedWith(err, http.StatusUnauthorized) {
			t.Fatalf("want %s to refuse an anonymous request, got %v", h, err)
		}
	}
	through := connect(vip, adminToken)
	through.timeout = 2 * time.Second
	waitWrite := func() {
		t.Helper()
		retry(t, "a write through the address", func() error {
			return through.try(http.MethodPost, "/api/v1/namespaces/default/configmaps", mergePatch("test-", "metadata", "generateName"), nil)
		})
	}
	waitWrite()

	holding, standby := first, second
	if l.WaitHolder(vip) == second.host { // on a busy machine, a check can time out
		holding, standby = second, first
	}
	observer, start := l.Observe(vip), time.Now()
	store.Block(holding.etcd.Port(), lab.TCP)
	lab.Eventually(t, "the address to leave", func() bool { return standby.host.Holds(vip) && !holding.host.Holds(vip) })
	t.Logf("the address left after %v", since(start))
	waitWrite()
	t.Logf("a write succeeded after %v", since(start))

	err := connect(holding.host.Addr(), adminToken).try(http.MethodGet, "/readyz", nil, nil)
	if !refusedWith(err, http.StatusInternalServerError) || !strings.Contains(err.Error(), "[-]etcd") {
		t.Errorf("want %s to answer on its port that it lacks etcd, got %v", holding.host, err)
	}
	wantOnlyOn(t, observer.Stop(), hosts[:2]...)
}

// waitHealthy waits until the host passes the recipe's check.
func waitHealthy(t *testing.T, h *lab.Host) {
	t.Helper()
	waitFor(t, h.Name+" to pass its check", func() why { return ask[why](t, h, "why", "control-plane") },
		func(w why) bool { return w.nothingAgainst(h) })
}
