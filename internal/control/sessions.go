package control

import "vipd/internal/bgp"

// Speaker is the answering host's vipd-bgp.
type Speaker struct {
	// Running says that it has called the daemon in the last few seconds. If not, there are no Sessions.
	Running  bool          `json:"running"`
	Sessions []bgp.Session `json:"sessions"`
}
