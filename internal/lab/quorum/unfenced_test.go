package quorum

import (
	"slices"
	"strings"
	"testing"

	"vipd/internal/lab"
)

// One host has the group, but the votes of the others cannot fence it. It may serve by itself.
func TestHostsRefuseToServeBesideOneThatCannotBeFenced(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(*lab.Config){
		"no quorum key": func(c *lab.Config) { c.Body = strings.Replace(c.Body, "quorum: true", "quorum: false", 1) },
		"another list":  func(c *lab.Config) { c.Cluster = strings.Replace(c.Cluster, "voters: [", "voters: [x, y, ", 1) },
	} {
		t.Run(name, func(t *testing.T) { refuseUntilFixed(newSite(t, dual(t), 3), spoil) })
	}
}

func refuseUntilFixed(s *site, spoil func(*lab.Config)) {
	t, holder := s.t, s.start()
	odd := s.other(holder)
	spoilt := s.config(odd)
	spoil(&spoilt)
	odd.Configure(spoilt)
	odd.MustVipd("reload")
	wantHooks(t, holder, "acquire", "release unfenced-host")
	refusing := s.candidates.Without(odd)
	lab.Consistently(t, 3*s.fence/2, "the others refuse", func() bool {
		return !slices.ContainsFunc(refusing, func(h *lab.Host) bool { return len(h.Held()) > 0 })
	})
	for _, h := range refusing {
		h.WaitStatus("the reason", func(st lab.Status) bool { return strings.Contains(st.JSON, "unfenced-host") })
	}

	odd.Configure(s.config(odd))
	odd.MustVipd("reload")
	// If it has served by itself meanwhile, the drain shows that the others no longer refuse.
	lab.Eventually(t, "a drain to work", func() bool { return odd.Vipd("drain").Code == 0 })
	s.waitServedBy(refusing...)
	s.wantAllAnswered()
}
