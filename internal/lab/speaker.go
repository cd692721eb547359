package lab

import (
	"os"
	"path/filepath"
)

// StartSpeaker starts bin/vipd-bgp, which make build-bgp writes, with the host's file and socket.
func (h *Host) StartSpeaker() *Process {
	l := h.lab
	l.t.Helper()
	top, err := moduleRoot()
	l.must(err, "find vipd-bgp")
	program := filepath.Join(top, "bin", "vipd-bgp")
	_, err = os.Stat(program)
	l.must(err, "find vipd-bgp (run make build-bgp)")
	p := h.Spawn(program, "--config", h.ConfigPath, "--socket", h.Socket)
	l.Notef("%s: started", p)
	return p
}
