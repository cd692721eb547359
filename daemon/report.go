package daemon

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"vipd/election"
)

// Any machine on the segment can cause warnings about addresses. After a burst of
// them, the log gets one at a time. Status has them all.
const (
	warningBurst = 10
	warningEvery = time.Minute
)

// reporter tells the log and systemd what has changed.
type reporter struct {
	*session
	states   map[election.HostID]election.MemberState
	reasons  map[string]election.Code
	warnings map[string]bool
	spent    time.Time // up to when the allowance for warnings is used
}

func newReporter(s *session) *reporter { return &reporter{session: s} }

func (r *reporter) report(p *picture) {
	states := map[election.HostID]election.MemberState{}
	for i, m := range p.Members {
		if i == 0 || m.Record == nil {
			continue
		}
		if states[m.ID] = m.State; r.states[m.ID] != m.State {
			r.log.Info("member", "name", p.name(i), "address", m.ID.Addr(), "state", m.State)
		}
	}
	reasons := map[string]election.Code{}
	for _, g := range p.self().Groups {
		code := g.Reason.Code
		if code == election.Connecting || code == election.ChecksPending || code == election.IsStopping {
			code = r.reasons[g.Name]
		}
		if reasons[g.Name] = code; r.reasons[g.Name] != code {
			r.log.Info("standing", "group", g.Name, "now", g.Reason.String())
		}
	}
	// Only what is wrong on this host or with its addresses is logged. The rest
	// follows from the lines above, and would be said by every member.
	warnings := map[string]bool{}
	for _, w := range r.ownWarnings(p) {
		if warnings[w] = true; !r.warnings[w] {
			r.log.Warn(w)
		}
	}
	for _, w := range addressWarnings(p) {
		if warnings[w] = r.warnings[w]; !warnings[w] && r.mayWarn(p.at) {
			warnings[w] = true
			r.log.Warn(w)
		}
	}
	r.states, r.reasons, r.warnings = states, reasons, warnings
	r.notifier.Status(statusLine(p))
}

func (r *reporter) mayWarn(now time.Time) bool {
	if floor := now.Add(-warningBurst * warningEvery); r.spent.Before(floor) {
		r.spent = floor
	}
	if r.spent.After(now) {
		return false
	}
	r.spent = r.spent.Add(warningEvery)
	return true
}

func statusLine(p *picture) string {
	var parts []string
	for _, g := range p.Groups {
		var held []netip.Addr
		for _, a := range g.Addresses {
			if a.Holder == 0 {
				held = append(held, a.Addr)
			}
		}
		if held != nil {
			parts = append(parts, fmt.Sprintf("%s (%s)", brief(election.NewSet(held...)), g.Name))
		}
	}
	var line strings.Builder
	if p.memory.Drained {
		line.WriteString("Drained. ")
	}
	if parts == nil {
		line.WriteString("Holding no address")
	} else {
		line.WriteString("Holding " + list(parts))
	}
	return line.String()
}
