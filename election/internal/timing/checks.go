package timing

import "time"

// This file is the part of the table that is about checks and hooks.

// RestoredGap is the least time between two reports of addresses that were put back.
// Each report runs on_acquire, which may itself be what removes them.
const RestoredGap = time.Second
