package config

import "slices"

// maxQuorumAddresses is for all groups together. Each address has its own votes and its own gate.
const maxQuorumAddresses = 256

// HasQuorum reports whether some group needs the votes of a majority. A witness may have
// voters and no such group.
func (c *Config) HasQuorum() bool {
	return slices.ContainsFunc(c.Groups, func(g Group) bool { return g.Quorum })
}

// checkQuorum refuses what cannot be kept to one host by a majority.
func (r *reader) checkQuorum(g Group, f fields) {
	const group, hint = "a group with quorum: true", "delete one of the two"
	if r.voting.absent {
		r.fail(f.get("quorum"), "list three hosts under cluster, like voters: [db1, db2, witness]", "needs cluster.voters")
	}
	switch {
	case g.Kubernetes:
		r.fail(f.get("kubernetes"), hint, "%s cannot be a pool for Services", group)
	case g.Mode == Host || g.Mode == Anycast:
		r.fail(f.get("mode"), "use together, spread or per-node, or delete quorum", "%s has one holder for each address, so it cannot have mode %s", group, g.Mode)
	case g.Routed:
		r.fail(f.get("routed"), hint, "%s cannot have routed: true", group)
	}
	if g.Bulk {
		r.fail(f.get("bulk"), hint, "%s cannot have bulk: true", group)
	}
	// Mode anycast sets leave by itself, so this looks at the file.
	if v := f.get("connections"); isWord(v, string(Keep), string(Leave)) {
		r.fail(v, "delete it, or write connections: reset", "%s ends the connections of a holder that loses its votes, so it cannot %s them", group, g.Connections)
	}
	before := r.voting.addresses
	r.voting.addresses += len(g.Addresses)
	if before <= maxQuorumAddresses && r.voting.addresses > maxQuorumAddresses {
		r.fail(f.get("quorum"), "move the addresses that need no quorum to another group",
			"with this group, %d addresses have a quorum, and the limit is %d", r.voting.addresses, maxQuorumAddresses)
	}
}
