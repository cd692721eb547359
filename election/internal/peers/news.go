package peers

import "vipd/election/internal/record"

// News is something that the table has learnt. The other parts each make of it what they need.
type News struct {
	Kind   Kind
	Member *Member // whom it is about; nil for Relisted, RanApart and Vouched
	// Hint and From are for Suspected and Vouched.
	Hint record.Hint
	From *Member

	Ballot *record.Ballot // for Balloted
	Vote   *record.Vote   // for Voted
}

// Kind says what happened.
type Kind uint8

// The kinds of news.
const (
	Met        Kind = iota + 1 // it is a new member
	Forgotten                  // it is a member no more
	Relisted                   // cluster.peers was read again
	Discovered                 // memberlist has it alive
	Died                       // memberlist has given it up

	NewRecord   // it has sent a newer record
	NewStanding // that record changes its name or its groups
	NewLinks    // that record changes its links, or says goodbye

	Answered     // it has echoed a newer message of ours
	Consulted    // the reply that Consult asked for has come
	FellSilent   // see Member.Silent
	SilenceEnded // it answers again
	WentAway     // see Member.Away
	Returned     // it answers again, after it was away or lost
	BackOnWire   // it is away, and its kernel has begun to answer
	Slow         // its answers keep taking long
	Sought       // an operator wants to know whether its kernel answers

	// RanApart says that this host and some member have run without hearing each
	// other. So clients may have been sent to another holder.
	RanApart
	Suspected // From misses it
	Vouched   // From has had an answer from Hint.Host, which we miss

	Balloted // it asks for our vote
	Voted    // it has answered our ballot
)

func (t *Table) report(kind Kind, p *Member) { t.listen(News{Kind: kind, Member: p}) }
