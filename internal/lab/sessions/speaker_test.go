package sessions

import (
	"context"
	"encoding/json"
	"net/netip"
	"sync"
	"testing"
	"time"

	"vipd/internal/bgp"
	"vipd/internal/control"
	"vipd/internal/lab"
)

func TestMain(m *testing.M) { lab.Main(m) }

const router = "10.0.1.1"

var vip = lab.Routed4(10)

// boot stands for the start of the hosts' monotonic clock.
var boot = time.Now().Add(-2 * time.Hour)

// speaker stands in for a host's vipd-bgp, which has run for an hour.
type speaker struct {
	mu      sync.Mutex
	report  *bgp.Report // nil while it does not run
	started time.Time
	loaded  uint64
}

func newSpeaker(t *testing.T, h *lab.Host) *speaker {
	s := &speaker{started: time.Now().Add(-time.Hour)}
	var calling sync.WaitGroup
	t.Cleanup(calling.Wait)
	calling.Go(func() {
		for t.Context().Err() == nil {
			s.call(t.Context(), h.Socket)
			time.Sleep(100 * time.Millisecond)
		}
	})
	return s
}

func (s *speaker) call(ctx context.Context, socket string) {
	s.mu.Lock()
	if s.report == nil {
		s.mu.Unlock()
		return
	}
	report := *s.report
	report.Sent, report.Uptime = time.Since(boot), time.Since(s.started)
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if reply, err := control.Call[bgp.Reply](ctx, socket, control.Request{Command: control.BGP, BGP: &report}, nil); err == nil {
		s.change(func() { s.loaded = reply.Loaded })
	}
}

func (s *speaker) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *speaker) say(session bgp.Session, troubles ...string) {
	s.change(func() { s.report = &bgp.Report{Sessions: []bgp.Session{session}, Troubles: troubles} })
}

func (s *speaker) exit() { s.change(func() { s.report = nil }) }

func (s *speaker) startAgain() {
	s.change(func() { s.started = time.Now() })
	s.say(down(bgp.Connecting, ""))
}

// waitLoaded returns the daemon's mark for its file, once that is another than old.
func (s *speaker) waitLoaded(t *testing.T, old uint64) (loaded uint64) {
	t.Helper()
	lab.Eventually(t, "word that the daemon has read its file", func() bool {
		s.change(func() { loaded = s.loaded })
		return loaded != old
	})
	return loaded
}

func up(advertised ...netip.Addr) bgp.Session {
	s := bgp.Session{Peer: router, ASN: 65000, IPv4: true, Up: true, Since: time.Now(), GracefulRestart: true}
	for _, a := range advertised {
		s.Advertised = append(s.Advertised, bgp.Range{First: a, Last: a})
	}
	return s
}

func down(fault bgp.Fault, detail string) bgp.Session {
	return bgp.Session{Peer: router, ASN: 65000, IPv4: true, Since: time.Now(), Fault: fault, Detail: detail}
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return v
}
