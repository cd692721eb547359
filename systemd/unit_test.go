package systemd

import (
	"os"
	"regexp"
	"testing"
)

func wantNoSetting(t *testing.T, file, names string) {
	t.Helper()
	unit, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if line := regexp.MustCompile(`(?m)^(` + names + `)=.*`).Find(unit); line != nil {
		t.Errorf("%s has %s", file, line)
	}
}

// ProtectHostname= gives the daemon a copy of the name, which no rename reaches.
func TestTheUnitLetsAReloadSeeANewHostName(t *testing.T) {
	wantNoSetting(t, "vipd.service", "ProtectHostname")
	wantNoSetting(t, "vipd-kube.service", "ProtectHostname")
	wantNoSetting(t, "vipd-bgp.service", "ProtectHostname")
}

func TestTheCompanionDoesNotStopWithTheDaemon(t *testing.T) {
	wantNoSetting(t, "vipd-kube.service", "Requires|Requisite|BindsTo|PartOf")
	wantNoSetting(t, "vipd-bgp.service", "Requires|Requisite|BindsTo|PartOf")
}
