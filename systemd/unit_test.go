package systemd

import (
	"os"
	"regexp"
	"testing"
)

// ProtectHostname= gives the daemon a copy of the name, which no rename reaches.
func TestTheUnitLetsAReloadSeeANewHostName(t *testing.T) {
	unit, err := os.ReadFile("vipd.service")
	if err != nil {
		t.Fatal(err)
	}
	if line := regexp.MustCompile(`(?m)^ProtectHostname=.*`).Find(unit); line != nil {
		t.Errorf("the unit has %s", line)
	}
}
