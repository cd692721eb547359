//go:build vm

package vm

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"vipd/internal/problem"
)

const poolSettings = `
cluster: {key: %s, failover: 2s}
kubernetes: {kubeconfig: /etc/vipd.kubeconfig}
groups:
  services: {kubernetes: true, addresses: [192.0.2.100]}
`

// Nothing listens on the server's port. The token is where a stricter sandbox would hide it.
const kubeconfig = `
apiVersion: v1
kind: Config
current-context: guest
contexts: [{name: guest, context: {cluster: guest, user: guest}}]
clusters: [{name: guest, cluster: {server: "https://127.0.0.1:6443"}}]
users: [{name: guest, user: {tokenFile: /root/token}}]
`

// test.sh builds vipd-kube.deb, of the version in new/, for the test of this name.
func TestVMPackageKube(t *testing.T) {
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(sh(t, "vipd status || true; journalctl --no-pager -o short-precise -u vipd -u vipd-kube"))
		}
		sh(t, "dpkg --purge vipd-kube vipd; rm -rf /etc/vipd.* /root/token; ip link del lan0")
	})
	sh(t, `ip link add lan0 up type veth peer name switch; ip link set switch up
		ip addr add 192.0.2.11/24 dev lan0`)

	// Each step starts from where the last one ended.
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"install starts nothing", companionInstalls},
		{"it reaches the daemon", companionReachesTheDaemon},
		{"it outlives the daemon and a reload", companionKeepsRunning},
		{"with a bad file it fails once", companionFailsOnce},
		{"purge leaves the daemon alone", companionIsPurged},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func companionInstalls(t *testing.T) {
	sh(t, "dpkg -i new/*.deb vipd-kube.deb")
	wantContains(t, sh(t, "systemctl show vipd-kube"), "\nActiveState=inactive\n", "\nUnitFileState=disabled\n")
	sh(t, `test -s /usr/share/man/man8/vipd-kube.8.gz
		test -s /usr/share/vipd-kube/rbac.yaml; test -x /usr/share/vipd-kube/kubeconfig.sh`)
	if out := sh(t, "systemd-analyze verify --man=no vipd-kube.service"); out != "" {
		t.Errorf("systemd finds fault with the unit:\n%s", out)
	}
	// The threshold is in tenths.
	t.Log(sh(t, "systemd-analyze security --threshold=25 vipd-kube.service >/run/score; tail -n 1 /run/score"))
}

func companionReachesTheDaemon(t *testing.T) {
	writeFile(t, "/etc/vipd.yaml", fmt.Sprintf(poolSettings, sh(t, "vipd keygen")))
	writeFile(t, "/etc/vipd.kubeconfig", kubeconfig)
	writeFile(t, "/root/token", "unused")
	// The companion is first, so its sandbox is made while there is no /run/vipd.
	sh(t, "systemctl enable --now vipd-kube; systemctl start vipd")
	wantContains(t, awaitCompanionTrouble(t), "127.0.0.1:6443")
}

// awaitCompanionTrouble waits until the daemon has heard from the companion, and returns its complaint.
func awaitCompanionTrouble(t *testing.T) (text string) {
	t.Helper()
	waitFor(t, "the daemon has the companion's trouble, and does not miss it", func() bool {
		out, _ := exec.Command(os.Getenv("VIPD_BINARY"), "status", "--json").Output() // the output decides
		var status struct{ Problems []problem.Problem }
		if json.Unmarshal(out, &status) != nil {
			return false
		}
		texts := map[problem.Kind]string{}
		for _, p := range status.Problems {
			texts[p.Kind] += p.Text
		}
		text = texts[problem.CompanionTrouble]
		return text != "" && texts[problem.CompanionMissing] == ""
	})
	return text
}

func companionKeepsRunning(t *testing.T) {
	const process = "systemctl show vipd-kube --property=MainPID,ActiveState"
	before := sh(t, process)
	for _, command := range []string{
		"systemctl reload vipd-kube; systemctl restart vipd",
		"systemctl stop vipd; test ! -e /run/vipd; systemctl start vipd",
	} {
		sh(t, command)
		awaitCompanionTrouble(t)
		if after := sh(t, process); after != before {
			t.Fatalf("%s changed the companion from\n%s\nto\n%s", command, before, after)
		}
	}
}

func companionFailsOnce(t *testing.T) {
	writeFile(t, "/etc/vipd.d/bad.yaml", "no_such_key: 1\n")
	if _, err := try("systemctl restart vipd-kube"); err == nil {
		t.Error("systemctl restart succeeded")
	}
	// A unit that systemd will start again is "activating".
	wantContains(t, sh(t, "systemctl show vipd-kube"), "\nActiveState=failed\n", "\nExecMainStatus=78\n", "\nNRestarts=0\n")
	wantContains(t, sh(t, "journalctl --sync; journalctl -o cat -u vipd-kube"), "no_such_key")
	sh(t, "rm /etc/vipd.d/bad.yaml; systemctl start vipd-kube")
}

func companionIsPurged(t *testing.T) {
	daemon := mainPID(t)
	sh(t, "mkdir -p /var/lib/vipd; dpkg --purge vipd-kube")
	wantContains(t, sh(t, "systemctl show vipd-kube"), "\nLoadState=not-found\n", "\nActiveState=inactive\n")
	for _, path := range []string{
		"/usr/bin/vipd-kube", "/usr/share/vipd-kube", "/etc/systemd/system/multi-user.target.wants/vipd-kube.service",
	} {
		if exists(path) {
			t.Errorf("%s is left", path)
		}
	}
	if mainPID(t) != daemon || !exists("/var/lib/vipd") || !exists("/etc/vipd.yaml") {
		t.Error("the purge took the daemon's process, state or file")
	}
}
