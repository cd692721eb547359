// Package guest tests the faults that need a kernel and a clock of their own:
// bonds, VLANs, systemd-networkd and clock steps. `make test-vm` runs them.
package guest
