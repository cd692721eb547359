// Package vm holds the scripts that build and boot a Debian guest under QEMU,
// and the tests of vipd's packages under that guest's systemd. The guest also
// serves other packages' tests that need IPVS, bonds, VLANs or a clock of their
// own. `make test-vm` runs them all; test.sh says how.
package vm
