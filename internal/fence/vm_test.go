//go:build vm

package fence

import (
	"testing"
	"time"
)

// The guest's kernel is older than 6.9. It has no flags that guard a table, and treats elements that
// have timed out in another way.
func TestVMFenceOnAnOlderKernel(t *testing.T) {
	short = 700 * time.Millisecond
	t.Run("every path", TestEveryPathEndsWithTheTicket)
	t.Run("neighbours", TestNoNeighbourLearnsOfAShutAddress)
	t.Run("a lapsed gate", TestALapsedGateStaysShutUntilItIsDropped)
	t.Run("adoption", TestTheNextWorkerAdoptsTheGates)
	t.Run("a flush", TestTablesWithoutFlagsAreRestoredShut)
}
