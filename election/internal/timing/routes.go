package timing

import "time"

// This file is the part of the table that is about routed addresses.

// RoutesSpread is how long routers get to act on a new route, or on its withdrawal. BIRD
// takes a few milliseconds and FRR under 100, and each further router adds its own time.
const RoutesSpread = time.Second

// AskBlockerEvery is the pause between rounds of questions to a host that has our address.
const AskBlockerEvery = 500 * time.Millisecond

// DefenceWait is how long a holder's daemon may give no sign, while its kernel answers. A lease
// has at least two thirds left when its daemon dies, and the successor's route must be out by then.
func (t *Table) DefenceWait(lease time.Duration) time.Duration {
	return max(lease-RenewEvery(lease)-2*t.failover, lease/2)
}

// QuestionGap fits 20 questions into that wait.
func (t *Table) QuestionGap(lease time.Duration) time.Duration { return t.DefenceWait(lease) / 20 }

// VouchGoodFor is how long a member's word keeps a holder that this host cannot reach.
func (t *Table) VouchGoodFor() time.Duration { return t.grace() }

// VouchAgain is how often this host then asks for that word.
func (t *Table) VouchAgain() time.Duration { return t.VouchGoodFor() / 6 }

// LossIsNews lets one candidate be passed over. After that, the lost host may well be back.
func (t *Table) LossIsNews() time.Duration { return 2 * t.UrgentTurn() }

// QuestionRound is how long a daemon that no gossip reaches gets to say that it has an address.
func (t *Table) QuestionRound() time.Duration { return t.grace() }
