package explain

import (
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"

	"vipd/election"
	"vipd/internal/problem"
	"vipd/internal/prose"
	"vipd/internal/snapshot"
)

// Any machine on the segment can cause warnings about addresses. After a burst of
// them, the log gets one at a time. Status has them all.
const (
	warningBurst = 10
	warningEvery = time.Minute
)

// Reporter tells the log what has changed from one snapshot to the next. It is for
// one goroutine.
type Reporter struct {
	log     *slog.Logger
	states  map[election.HostID]election.MemberState
	reasons map[string]election.Code
	lowered map[string]int
	slower  time.Duration   // the failover time in effect, if it is not the file's
	logged  map[string]bool // the texts of the problems that the log has had
	spent   time.Time       // up to when the allowance for warnings is used
}

// NewReporter returns a reporter that has seen nothing yet.
func NewReporter(log *slog.Logger) *Reporter { return &Reporter{log: log} }

// Report logs what is new. host are the problems of this host's own tasks.
func (r *Reporter) Report(snap *snapshot.Snapshot, host []problem.Problem) {
	r.reportMembers(snap)
	r.reportStandings(snap)
	r.reportPriorities(snap)
	r.reportFailover(snap)
	r.reportProblems(snap, host)
}

func (r *Reporter) reportMembers(snap *snapshot.Snapshot) {
	states := map[election.HostID]election.MemberState{}
	for i, m := range snap.Members {
		if i == 0 || m.Record == nil {
			continue
		}
		if states[m.ID] = m.State; r.states[m.ID] != m.State {
			r.log.Info("member", "name", snap.Name(i), "address", m.ID.Addr(), "state", m.State)
		}
	}
	r.states = states
}

func (r *Reporter) reportStandings(snap *snapshot.Snapshot) {
	reasons := map[string]election.Code{}
	for _, g := range snap.Self().Groups {
		code := g.Reason.Code
		if brief := code == election.Connecting || code == election.ChecksPending || code == election.IsStopping; brief {
			code = r.reasons[g.Name]
		}
		if reasons[g.Name] = code; r.reasons[g.Name] != code {
			r.log.Info("standing", "group", g.Name, "now", g.Reason.String())
		}
	}
	r.reasons = reasons
}

func (r *Reporter) reportPriorities(snap *snapshot.Snapshot) {
	lowered := map[string]int{}
	for _, g := range snap.Self().Groups {
		switch lowered[g.Name] = g.Lowered; g.Lowered {
		case r.lowered[g.Name]:
		case 0:
			r.log.Info("priority restored", "group", g.Name, "now", g.Priority)
		default:
			r.log.Warn("priority lowered", "group", g.Name, "now", g.Priority, "by", g.Lowered, "cause", g.LoweredFor)
		}
	}
	r.lowered = lowered
}

func (r *Reporter) reportFailover(snap *snapshot.Snapshot) {
	was := r.slower
	if r.slower = snap.Self().Pace.InEffect; r.slower == was {
		return
	}
	attrs := []any{"now", inEffect(snap.Self()), "configured", snap.Self().Failover}
	if by, found := slowedBy(snap, 0); found {
		pace := snap.Members[by].Record.Pace
		attrs = append(attrs, "cause", slowCause(pace), "measured_by", snap.Name(by), "measured_to", pace.To, "round_trip", prose.Rounded(pace.RoundTrip))
	}
	if was == 0 {
		r.log.Warn("failover is slower", attrs...)
	} else {
		r.log.Info("failover time", attrs...)
	}
}

// reportProblems logs what is wrong on this host, with its addresses, or in a way that
// no other line shows. The rest would be said twice, and by every member.
func (r *Reporter) reportProblems(snap *snapshot.Snapshot, host []problem.Problem) {
	logged := map[string]bool{}
	for _, p := range host {
		if logged[p.Text] = true; !r.logged[p.Text] {
			r.log.Warn(p.Text)
		}
	}
	for _, p := range slices.Concat(unfencedProblems(snap), shortages(snap), primaryProblems(snap), unservedProblems(snap), staleRecords(snap), sameMACs(snap), addressProblems(snap)) {
		if logged[p.Text] = r.logged[p.Text]; !logged[p.Text] && r.allowWarning(snap.At) {
			logged[p.Text] = true
			r.log.Warn(p.Text)
		}
	}
	r.logged = logged
}

// allowWarning uses up one warning of the allowance, and reports false if none is left.
func (r *Reporter) allowWarning(now time.Time) bool {
	if floor := now.Add(-warningBurst * warningEvery); r.spent.Before(floor) {
		r.spent = floor
	}
	if r.spent.After(now) {
		return false
	}
	r.spent = r.spent.Add(warningEvery)
	return true
}

// StatusLine is what systemctl status shows.
func StatusLine(snap *snapshot.Snapshot) string {
	var parts []string
	for _, g := range snap.Groups {
		var held []netip.Addr
		for _, a := range g.Addresses {
			if a.Holder == 0 {
				held = append(held, a.Addr)
			}
		}
		if held != nil {
			parts = append(parts, fmt.Sprintf("%s (%s)", prose.Addresses(election.NewSet(held...)), g.Name))
		}
	}
	var line strings.Builder
	if snap.Memory.Drained {
		line.WriteString("Drained. ")
	}
	if slices.ContainsFunc(snap.Self().Groups, func(g election.GroupRecord) bool { return g.Reason.Code == election.NoSession }) {
		line.WriteString("No BGP session. ")
	}
	if snap.Config.HasQuorum() && !snap.Starting() && snap.SpareVotes() < 0 {
		line.WriteString("No quorum. ")
	}
	if parts == nil {
		line.WriteString("Holding no address")
	} else {
		line.WriteString("Holding " + prose.List(parts))
	}
	return line.String()
}
