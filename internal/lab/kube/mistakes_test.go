//go:build kube

package kube

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"vipd/internal/lab"
)

func TestMistakesAreNamedAndLoseNothing(t *testing.T) {
	c := newCluster(t)
	workers := c.addWorkers("w1", "w2")
	group := "edge: {kubernetes: true, mode: host}"
	c.configure(group)
	c.start()
	c.create("web")
	c.waitAddrs("web", ownAddrs(workers)...)

	h := workers[0]
	path := filepath.Join(h.Dir, kubeconfigName)
	good := readFile(t, path)
	for _, mistake := range []struct{ text, words string }{
		{strings.Replace(good, "https://", "http://", 1), "does not answer as an API server does"},
		{"", "it is empty"},
		{regexp.MustCompile(`(token"?: *"?)`).ReplaceAllString(good, "${1}x"), "does not accept the credentials"},
	} {
		h.WriteFile(kubeconfigName, mistake.text)
		c.waitProblem(h, "companion-trouble", mistake.words)
	}
	must(t, os.Chmod(path, 0o666))
	h.WriteFile(kubeconfigName, good)
	c.waitProblem(h, "companion-trouble", "others can write it")
	must(t, os.Chmod(path, 0o600))
	c.waitCompanionWell(h)

	// Each class has its own Lease, so these two would both lead.
	c.configureClass("example.com/vipd", group)
	h.MustVipd("reload")
	for _, h := range workers {
		c.waitProblem(h, "companion-trouble", "kubernetes.class differs")
	}
	c.configure(group)
	h.MustVipd("reload")
	c.create("second", onPort(81))
	c.waitAddrs("second", ownAddrs(workers)...)
	c.waitAddrs("web", ownAddrs(workers)...)
}

func TestALeaderThatHearsNobodyStandsAside(t *testing.T) {
	c := newCluster(t)
	master := c.addMaster("m1")
	workers := c.addWorkers("w1", "w2")
	c.configure("edge: {kubernetes: true, mode: host, selector: " + notMaster + "}")
	c.startDaemons()
	c.startCompanions(master)
	c.waitLeader()
	c.startCompanions(workers...)
	c.create("web")
	c.waitAddrs("web", ownAddrs(workers)...)

	master.Block(lab.GossipPort, lab.TCP, lab.UDP)
	waitFor(t, "a worker to lead", c.leader, func(h *lab.Host) bool { return h != nil && h != master })
	c.create("new", onPort(81))
	c.waitAddrs("new", ownAddrs(workers)...)
	c.waitAddrs("web", ownAddrs(workers)...)
}
