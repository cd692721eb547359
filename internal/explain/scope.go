package explain

import (
	"slices"

	"vipd/internal/problem"
)

// alikeOnAllHosts are the kinds that a part of the daemon finds, and that follow from the file
// or the backends, which the hosts have in common.
var alikeOnAllHosts = []problem.Kind{
	problem.FileWarning, problem.NoLiveBackend, problem.BackupInUse, problem.PersistenceUnsupported, problem.BackendNotMovable,
}

// Problems parts those of Status into the ones that only this host can know, and the ones
// that other hosts may see too.
func Problems(f Facts) (own, shared []problem.Problem) {
	ofParts := slices.Concat(f.Host, f.Balancer.Problems, f.Connections.Problems, f.DNS, f.Companion.problems(f.Snapshot.Config), f.speakerProblems(), f.Notify.Problems)
	for _, p := range Status(f).Problems {
		if slices.Contains(ofParts, p) && !slices.Contains(alikeOnAllHosts, p.Kind) {
			own = append(own, p)
		} else {
			shared = append(shared, p)
		}
	}
	return own, shared
}
