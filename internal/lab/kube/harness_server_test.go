//go:build kube

package kube

import (
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"syscall"

	"vipd/internal/lab"
)

const (
	apiPort    = 6443
	etcdPort   = 2379
	adminToken = "the-token-of-the-administrator"
)

// startEtcd starts one etcd that serves clients on each of the ports.
func startEtcd(h *lab.Host, ports ...uint16) {
	urls := make([]string, len(ports))
	for i, port := range ports {
		urls[i] = "http://" + netip.AddrPortFrom(h.Addr(), port).String()
	}
	list := strings.Join(urls, ",")
	h.Spawn("etcd", "--data-dir", filepath.Join(h.Dir, "etcd"), "--logger", "zap", "--log-level", "error",
		"--listen-client-urls", list, "--advertise-client-urls", list)
}

// pkiFile returns where a host keeps a file of kubeadm's /etc/kubernetes/pki.
func pkiFile(h *lab.Host, name string) string {
	return filepath.Join(h.Dir, "etc/kubernetes/pki", name)
}

// makeCertificates has kubeadm make those certificates that the host lacks.
// endpoint is the address at which clients reach the control plane.
func makeCertificates(t lab.T, h *lab.Host, endpoint netip.Addr) {
	t.Helper()
	// RSA keys would take seconds. Naming a runtime's socket keeps kubeadm from looking for one.
	config := h.WriteFile("kubeadm.yaml", fmt.Sprintf(`apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %s}
nodeRegistration: {criSocket: "unix://%s/no-runtime.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %s
controlPlaneEndpoint: %s
certificatesDir: %s
encryptionAlgorithm: ECDSA-P256
`, h.Addr(), h.Dir, strings.TrimSpace(mustRun(t, h, "kubeadm", "version", "--output", "short")),
		netip.AddrPortFrom(endpoint, apiPort), pkiFile(h, "")))
	mustRun(t, h, "kubeadm", "init", "phase", "certs", "all", "--config", config)
}

// apiServer is a kube-apiserver on a host that has its certificates. It refuses
// anonymous requests, and enforces RBAC.
type apiServer struct {
	t       lab.T
	host    *lab.Host
	etcd    netip.AddrPort
	process *lab.Process
}

func (s *apiServer) addr() netip.AddrPort { return netip.AddrPortFrom(s.host.Addr(), apiPort) }

// admin returns the administrator's client on the server's own host.
func (s *apiServer) admin() *client {
	s.t.Helper()
	return newClient(s.t, s.host, s.addr(), pkiFile(s.host, "ca.crt"), adminToken)
}

// start starts the server, and waits until it is ready.
func (s *apiServer) start() {
	s.t.Helper()
	h := s.host
	s.process = h.Spawn("kube-apiserver",
		"--etcd-servers=http://"+s.etcd.String(),
		"--advertise-address="+h.Addr().String(),
		"--service-cluster-ip-range=10.96.0.0/16,fd00:96::/112",
		"--tls-cert-file="+pkiFile(h, "apiserver.crt"),
		"--tls-private-key-file="+pkiFile(h, "apiserver.key"),
		"--client-ca-file="+pkiFile(h, "ca.crt"),
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file="+pkiFile(h, "sa.pub"),
		"--service-account-signing-key-file="+pkiFile(h, "sa.key"),
		"--token-auth-file="+h.WriteFile("tokens.csv", adminToken+",admin,admin,system:masters\n"),
		"--anonymous-auth=false",
		"--authorization-mode=RBAC")
	admin := s.admin()
	for _, path := range []string{"/readyz", "/api/v1/namespaces/default/services/kubernetes"} {
		retry(s.t, fmt.Sprintf("%s to serve %s", s.process, path), func() error {
			if !s.process.Running() {
				s.t.Fatalf("%s has ended", s.process)
			}
			return admin.try(http.MethodGet, path, nil, nil)
		})
	}
}

func (s *apiServer) kill() {
	s.t.Helper()
	s.process.Signal(syscall.SIGKILL)
	s.process.Wait()
}

// kubeconfig returns the text of a kubeconfig. url leads to this server.
func (s *apiServer) kubeconfig(url, token string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Config
clusters: [{name: lab, cluster: {server: %q, certificate-authority: %q}}]
users: [{name: lab, user: {token: %q}}]
contexts: [{name: lab, context: {cluster: lab, user: lab}}]
current-context: lab
`, url, pkiFile(s.host, "ca.crt"), token)
}
