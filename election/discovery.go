package election

// Discovering is an event that says whether this host looks for members that no file
// lists. It must come in the first step, or a host with no peers starts at once.
type Discovering struct{ On bool }

func (e Discovering) apply(m *Machine) { m.peers.SetDiscovering(e.On) }
