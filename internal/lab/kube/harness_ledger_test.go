//go:build kube

package kube

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"vipd/internal/lab"
)

// ledger records every version of every Service, in the API server's order.
type ledger struct {
	c *cluster

	mu       sync.Mutex
	versions []version
	err      error // why the watch ended
}

type version struct {
	Type   string // ADDED, MODIFIED or DELETED
	Object service
	at     time.Time
}

func (c *cluster) watchServices() *ledger {
	c.t.Helper()
	stream, err := c.api.open(http.MethodGet, servicesPath+"?watch=true&resourceVersion=0", nil, 0)
	must(c.t, err)
	l := &ledger{c: c}
	var reading sync.WaitGroup
	reading.Go(func() { l.record(json.NewDecoder(stream)) })
	c.t.Cleanup(func() { _ = stream.Close(); reading.Wait() })
	return l
}

func (l *ledger) record(stream *json.Decoder) {
	for {
		var v version
		err := stream.Decode(&v)
		v.at = time.Now()
		l.mu.Lock()
		if l.err = err; err == nil {
			l.versions = append(l.versions, v)
		}
		l.mu.Unlock()
		if err != nil {
			return
		}
	}
}

// seen returns the versions that have arrived.
func (l *ledger) seen() []version {
	l.c.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err != nil {
		l.c.t.Fatalf("the watch of Services ended, so versions are missing: %v", l.err)
	}
	return slices.Clip(l.versions)
}

// all returns every version up to now. It writes a Service as a mark, and waits for that.
func (l *ledger) all() []version {
	c := l.c
	c.t.Helper()
	mark := fmt.Sprint("mark-", len(l.seen()))
	c.create(mark, func(s *service) { s.Spec.Type = "ClusterIP" })
	c.deleteService(mark)
	lab.Eventually(c.t, "the watch to catch up", func() bool {
		return slices.ContainsFunc(l.seen(), func(v version) bool { return v.Object.Metadata.Name == mark })
	})
	return l.seen()
}

// addressedAt returns when each Service first showed an address.
func (l *ledger) addressedAt() map[string]time.Time {
	l.c.t.Helper()
	times := map[string]time.Time{}
	for _, v := range slices.Backward(l.seen()) {
		if len(v.Object.addrs()) > 0 {
			times[v.Object.Metadata.Name] = v.at
		}
	}
	return times
}

// wantNeverShared fails if two Services ever showed one address at the same time.
func (l *ledger) wantNeverShared() {
	l.c.t.Helper()
	owners, shown := map[netip.Addr]string{}, map[string][]netip.Addr{}
	for _, v := range l.all() {
		name := v.Object.Metadata.Name
		for _, addr := range shown[name] {
			delete(owners, addr)
		}
		delete(shown, name)
		if v.Type == "DELETED" {
			continue
		}
		shown[name] = v.Object.addrs()
		for _, addr := range shown[name] {
			if other, taken := owners[addr]; taken {
				l.c.t.Fatalf("at %s, %s was given %s, which %s had", v.at.Format(time.StampMilli), name, addr, other)
			}
			owners[addr] = name
		}
	}
}

// wantNeverRenumbered fails if a Service's addresses ever changed, once it had some.
func (l *ledger) wantNeverRenumbered() {
	l.c.t.Helper()
	shown := map[string][]netip.Addr{}
	for _, v := range l.all() {
		s := v.Object
		if before := shown[s.Metadata.UID]; len(before) > 0 && !slices.Equal(before, s.addrs()) {
			l.c.t.Errorf("at %s, %s went from %v to %v", v.at.Format(time.StampMilli), s.Metadata.Name, before, s.addrs())
		}
		shown[s.Metadata.UID] = s.addrs()
	}
}
