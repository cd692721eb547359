package timing

import "time"

// GatherBatches is the longest that a group, whose addresses serve already, waits for the
// other groups of a takeover before it is held and its hooks run. A thousand IPv4
// addresses take half of this.
const GatherBatches = 100 * time.Millisecond
