//go:build kube

package kube

import (
	"fmt"
	"net/http"
	"net/netip"
	"os"
	"strings"
	"syscall"
	"testing"

	"vipd/internal/lab"
)

const (
	manifest          = top + "packaging/kube/rbac.yaml"
	controlPlaneLabel = "node-role.kubernetes.io/control-plane"
	notMaster         = `"!` + controlPlaneLabel + `"`
	// kubeconfigName is relative, so vipd-kube finds it beside each host's vipd file.
	kubeconfigName = "vipd.kubeconfig"
)

// cluster is a lab with one API server, to which the shipped manifest is applied.
type cluster struct {
	t      *scope
	lab    *lab.Lab
	server *apiServer
	api    *client // the administrator's
	token  string  // of vipd-kube's account

	nodes      lab.Hosts
	companions map[*lab.Host]*lab.Process // the latest on each node
	// pod stands for an endpoint that outlives any node. client is outside the cluster.
	pod, client *lab.Host
}

// scope lets subtests share a lab. A failure goes to the subtest that is running,
// but the lab's processes and logs last until the whole test ends.
type scope struct {
	lab.T
	whole testing.TB
}

func (s *scope) Cleanup(fn func()) { s.whole.Cleanup(fn) }
func (s *scope) Failed() bool      { return s.whole.Failed() }

// newCluster starts a dual-stack cluster with no nodes. It calls t.Parallel.
func newCluster(t *testing.T) *cluster {
	t.Helper()
	t.Parallel()
	return newClusterIn(t, lab.New)
}

func newClusterIn(t testing.TB, newLab func(lab.T, lab.Family) *lab.Lab) *cluster {
	t.Helper()
	c := &cluster{t: &scope{T: t, whole: t}, companions: map[*lab.Host]*lab.Process{}}
	c.lab = newLab(c.t, lab.Dual)
	h := c.lab.Host("api")
	c.pod, c.client = c.lab.Host("pod"), c.lab.Client()

	startEtcd(h, etcdPort)
	makeCertificates(t, h, h.Addr())
	c.server = &apiServer{t: c.t, host: h, etcd: netip.AddrPortFrom(h.Addr(), etcdPort)}
	c.server.start()
	c.api = c.server.admin()

	h.Env = []string{"HOME=" + h.Dir, "KUBECONFIG=" + c.adminKubeconfig(h)}
	c.kubectl("apply", "--validate=false", "--filename", manifest) // validating takes seconds
	c.token = strings.TrimSpace(c.kubectl("create", "token", "vipd-kube", "--namespace", "vipd"))
	return c
}

// run runs a subtest, and then deletes its Services.
func (c *cluster) run(name string, story func(*testing.T)) {
	c.t.whole.(*testing.T).Run(name, func(t *testing.T) {
		c.t.T = t
		defer func() { c.t.T = c.t.whole }()
		defer c.deleteServices()
		c.lab.Notef("=== %s", name)
		story(t)
	})
}

func (c *cluster) kubectl(args ...string) string {
	c.t.Helper()
	return mustRun(c.t, c.server.host, "kubectl", args...)
}

func (c *cluster) adminKubeconfig(h *lab.Host) string {
	return h.WriteFile("admin.kubeconfig", c.server.kubeconfig(c.api.url, adminToken))
}

// addNode adds a host and its Node, and starts nothing on it.
func (c *cluster) addNode(name string, labels pairs, segments ...*lab.Segment) *lab.Host {
	c.t.Helper()
	h := c.lab.Host(name, segments...)
	h.Sysctl("net.ipv4.ip_forward", "1")
	h.Sysctl("net.ipv6.conf.all.forwarding", "1")
	h.WriteFile(kubeconfigName, c.server.kubeconfig(c.api.url, c.token))
	c.register(h, labels)
	c.nodes = append(c.nodes, h)
	return h
}

func (c *cluster) addMaster(name string) *lab.Host {
	c.t.Helper()
	return c.addNode(name, pairs{controlPlaneLabel: ""})
}

func (c *cluster) addWorkers(names ...string) (workers lab.Hosts) {
	c.t.Helper()
	for _, name := range names {
		workers = append(workers, c.addNode(name, nil))
	}
	return workers
}

// register makes the host's Node, as its kubelet would.
func (c *cluster) register(h *lab.Host, labels pairs) {
	c.t.Helper()
	node := nodeObject{Metadata: metadata{Name: h.Name, Labels: labels}}
	node.Status.Addresses = []nodeAddress{{"InternalIP", h.Addr4()}, {"InternalIP", h.Addr6()}}
	c.api.do(http.MethodPost, nodesPath, node, nil)
}

// label takes a change as kubectl does: KEY=VALUE, or KEY- to remove one.
func (c *cluster) label(h *lab.Host, change string) {
	c.t.Helper()
	c.lab.Notef("%s: label %s", h, change)
	c.kubectl("label", "--overwrite", "node", h.Name, change)
}

// configure writes each node's vipd file. groups has one line for each group.
func (c *cluster) configure(groups ...string) { c.t.Helper(); c.configureClass("", groups...) }

func (c *cluster) configureClass(class string, groups ...string) {
	c.t.Helper()
	body := "kubernetes:\n  kubeconfig: " + kubeconfigName + "\n"
	if class != "" {
		body += "  class: " + class + "\n"
	}
	c.nodes.Configure(lab.Config{Peers: c.nodes, Body: body + "groups:\n  " + strings.Join(groups, "\n  ")})
}

// pool returns a line for configure. keys says which hosts may hold the pool.
func pool(name, keys string, addrs ...netip.Addr) string {
	return fmt.Sprintf("%s: {kubernetes: true, %s, addresses: %s}", name, keys, lab.List(addrs...))
}

// start starts vipd and vipd-kube on every node.
func (c *cluster) start() {
	c.t.Helper()
	c.startDaemons()
	c.startCompanions(c.nodes...)
}

func (c *cluster) startDaemons() {
	c.t.Helper()
	c.nodes.Start()
	c.nodes.WaitJoined()
}

func (c *cluster) startCompanions(nodes ...*lab.Host) {
	c.t.Helper()
	for _, h := range nodes {
		c.companions[h] = h.Spawn(os.Getenv(envCompanion), "--config", h.ConfigPath, "--socket", h.Socket)
		c.lab.Notef("%s: started", c.companions[h])
	}
}

// stopCompanions sends each vipd-kube SIGTERM, and expects it to exit with 0.
func (c *cluster) stopCompanions(nodes ...*lab.Host) {
	c.t.Helper()
	for _, h := range nodes {
		c.companions[h].Signal(syscall.SIGTERM)
	}
	for _, h := range nodes {
		if code := c.companions[h].Wait().Code; code != 0 {
			c.t.Fatalf("%s exited with %d after SIGTERM", c.companions[h], code)
		}
	}
}

func (c *cluster) startKubeProxy(nodes ...*lab.Host) {
	c.t.Helper()
	for _, h := range nodes {
		// Zeros keep it from changing limits that belong to the whole machine.
		h.Spawn("kube-proxy", "--kubeconfig="+c.adminKubeconfig(h), "--proxy-mode=nftables",
			"--conntrack-max-per-core=0", "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0",
			"--oom-score-adj=0")
	}
}

// leader returns the node that the Lease names, or nil.
func (c *cluster) leader() *lab.Host {
	c.t.Helper()
	var held lease
	if err := c.api.try(http.MethodGet, leasePath, nil, &held); !refusedWith(err, http.StatusNotFound) {
		must(c.t, err)
	}
	for _, h := range c.nodes {
		if strings.HasPrefix(held.Spec.HolderIdentity, h.Name) {
			return h
		}
	}
	return nil
}

func (c *cluster) waitLeader() *lab.Host {
	c.t.Helper()
	return waitFor(c.t, "a node to have the Lease", c.leader, func(h *lab.Host) bool { return h != nil })
}
