package timing

import "time"

// ReminderGap is the time to the next reminder of one of count virtual MACs. calm is how long
// no other machine has been known to have that MAC.
//
// Any frame that the last holder still sends takes the MAC's switch port back, and clients
// lose what they send until the next reminder. Such frames come mostly just after a move, so
// the gap starts at 2 ms and grows. It ends at VRRP's usual second, far below the time after
// which a switch forgets a MAC. All MACs together send at most 2,000 a second.
func ReminderGap(calm time.Duration, count int) time.Duration {
	shortest := time.Duration(max(count, 4)) * time.Second / 2000
	return min(max(calm/16, shortest), time.Second)
}
