package timing

import "time"

// This file is the part of the table that is about groups with a quorum.

// LongestFence is the most that a voter ever promises, in any release. A voter that has forgotten
// its promises waits that long. A holder asks for it before a restart.
const LongestFence = 5 * time.Second

// twoTicks covers a kernel's timers, which count in ticks of at most 10 ms.
const twoTicks = 20 * time.Millisecond

// Promise is how long a voter keeps a vote for a ticket of that life. Its clock may be 1% faster than the holder's.
func Promise(ticket time.Duration) time.Duration { return ticket + ticket/100 + twoTicks }

// BallotEvery lets a ticket outlast three ballots that fail.
func BallotEvery(fence time.Duration) time.Duration { return fence / 5 }

// BallotAgain is how soon a ballot is sent again to a voter that has not answered it.
func BallotAgain(fence time.Duration) time.Duration { return fence / 20 }

// ContestMax is how long a host keeps some votes while another host has the rest. A lost holder's run out sooner.
func ContestMax(fence time.Duration) time.Duration { return 2 * fence }

// AskMax is how long it asks in any case. That outlasts the wait of a voter that has just started.
const AskMax = LongestFence + 2*time.Second

// AskPause follows asking in vain. It lets a rival or the holder collect the votes, and
// differs by chance, so that rivals do not keep meeting.
func AskPause(fence time.Duration, chance uint64) time.Duration {
	return 2*BallotEvery(fence) + time.Duration(chance%uint64(fence))
}

// GateOrdersMax is how long a stop waits for the gates to close and go.
const GateOrdersMax = 2 * time.Second
