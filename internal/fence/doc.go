// Package fence has the kernel stop serving an address when this host's right to it runs out,
// whatever the daemon is doing then.
//
// Every packet to or from a fenced address goes through the address's gate, a chain of nftables:
//
//	numgen random mod 1 offset 42 @tickets return
//	drop
//
// The first expression always gives 42, the number of a ticket. A ticket is an element with a
// timeout. It is started before the voters are asked, and the gate is pointed at it once they
// have agreed. So a pause of the daemon at any step can only shorten the time that the gate is open.
//
// A gate whose ticket has run out never opens again, since another host may have served meanwhile,
// and the old connections would deliver their writes late. It is dropped after its connections
// have been ended, and the address then gets a new one.
package fence
