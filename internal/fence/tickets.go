package fence

import "time"

// ticket is one timer in the kernel.
type ticket struct {
	number uint32
	serial uint64
	// ends is counted from just before the kernel was asked. The kernel's timer is what stops packets.
	ends time.Time
}

func (t ticket) runs() bool { return time.Now().Before(t.ends) }

// counter hands out the numbers of tickets. With many addresses, 32 bits last only some days.
type counter struct {
	last uint32
	// inherited are the numbers that an earlier process left in the kernel.
	inherited map[uint32]bool
}

func (c *counter) continueAfter(numbers map[uint32]bool) {
	c.inherited = numbers
	for number := range numbers {
		c.last = max(c.last, number)
	}
}

// next skips the numbers that gates point at. A new ticket with such a number would open that gate.
func (c *counter) next(pointedAt map[uint32]bool) uint32 {
	for {
		if c.last++; c.last != 0 && !pointedAt[c.last] && !c.inherited[c.last] {
			return c.last
		}
	}
}
