package timing

import "time"

// This file is the part of the table that is about checks and hooks.

// RestoredGap is the least time between two reports of addresses that were put back.
// Each report runs on_acquire, which may itself be what removes them.
const RestoredGap = time.Second

// GiveWayAfter is how long another host must outrank a holder whose priority is lowered.
// A fault that all hosts share, and its end, reach their checks up to one interval apart.
func GiveWayAfter(interval time.Duration) time.Duration { return interval + time.Second/2 }

// BackOff is how long a host waits after its service has failed that many times in a row.
// It starts at twice the grace, so that the next host's try ends first, and then doubles.
func BackOff(grace time.Duration, failures int) time.Duration {
	first := max(5*time.Second, 2*grace)
	return min(first<<min(failures-1, 10), max(first, 5*time.Minute))
}

// BackOffMemory is how long after a back-off the next failure still doubles it.
func BackOffMemory(grace time.Duration) time.Duration { return grace + FlapMemory }
