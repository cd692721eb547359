//go:build kube

package kube

import (
	"os/exec"
	"strings"
	"testing"

	"vipd/internal/lab"
)

func TestKubeconfigScript(t *testing.T) {
	c := newCluster(t)
	admin := c.server.host
	script := func(url string, env ...string) *lab.Process {
		cmd := exec.Command(top+"packaging/kube/kubeconfig.sh", url)
		cmd.Env = append(cmd.Environ(), env...)
		return admin.SpawnCmd(cmd)
	}
	wantFailure := func(t *testing.T, p *lab.Process, words string) {
		t.Helper()
		if r := p.Wait(); r.Code == 0 || r.Stdout != "" || !strings.Contains(r.Stderr, words) {
			t.Errorf("want a failure that says %q, and no output: %v", words, r)
		}
	}

	c.run("bad arguments", func(t *testing.T) {
		wantFailure(t, script("192.0.2.10:6443"), "must be a URL")
		wantFailure(t, script(`https://a"b`), "a quote")
		wantFailure(t, script(c.api.url, "WAIT=soon"), "number of seconds")
		wantFailure(t, script(c.api.url, "KUBECTL=no-such-program kubectl"), "no-such-program is not installed")
	})
	c.run("no manifest", func(t *testing.T) {
		c.kubectl("delete", "secret", "vipd-kube", "--namespace", "vipd")
		wantFailure(t, script(c.api.url), "Apply rbac.yaml")
		c.kubectl("apply", "--validate=strict", "--filename", manifest)
	})
	c.run("no token comes", func(t *testing.T) {
		wantFailure(t, script(c.api.url, "WAIT=1"), "kube-controller-manager")
	})
	c.run("the token comes late, and vipd-kube works with it", func(t *testing.T) {
		waiting := script(c.api.url, "KUBECTL=env kubectl", "WAIT=70")
		admin.Spawn("kube-controller-manager", "--kubeconfig="+c.adminKubeconfig(admin),
			"--controllers=serviceaccount-token-controller", "--leader-elect=false", "--secure-port=0",
			"--service-account-private-key-file="+pkiFile(admin, "sa.key"), "--root-ca-file="+pkiFile(admin, "ca.crt"))
		result := waiting.Wait()
		if result.Code != 0 || strings.Contains(result.Stdout, admin.Dir) {
			t.Fatalf("want a kubeconfig that names no file: %v", result)
		}

		worker := c.addNode("w1", nil)
		kubeconfig := worker.WriteFile(kubeconfigName, result.Stdout)
		user := c.kubectl("--kubeconfig", kubeconfig, "auth", "whoami", "--output", "jsonpath={.status.userInfo.username}")
		if user != account {
			t.Errorf("the kubeconfig is that of %q, want %s", user, account)
		}
		c.configure(pool("services", "selector: "+notMaster, c.lab.Addr(100)))
		c.start()
		c.create("web")
		c.waitAddrs("web", c.lab.Addr(100))
	})
}
