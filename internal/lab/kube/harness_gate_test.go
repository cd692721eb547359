//go:build kube

package kube

import (
	"bytes"
	"context"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"path"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"vipd/internal/lab"
)

// writeLag slows each write of a status. So one that is sent together with the caught
// write counts as later, and only one whose answer was awaited comes before it.
const writeLag = 500 * time.Millisecond

// gate is a proxy between one vipd-kube and the API server. It catches the first
// write that gives a Service a certain address, and delays all later writes of a
// status until open is called. Other requests always pass.
type gate struct {
	c     *cluster
	addr  netip.Addr
	proxy *httputil.ReverseProxy

	caught atomic.Pointer[http.Request]
	opened chan struct{}
	open   func()
}

// putGateBefore makes the node's next vipd-kube connect through a gate.
func (c *cluster) putGateBefore(node *lab.Host, addr netip.Addr) *gate {
	c.t.Helper()
	target, err := url.Parse(c.api.url)
	must(c.t, err)
	quiet := log.New(io.Discard, "", 0)
	g := &gate{c: c, addr: addr, opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	g.proxy = &httputil.ReverseProxy{
		Rewrite:       func(r *httputil.ProxyRequest) { r.SetURL(target) },
		Transport:     c.api.transport,
		FlushInterval: -1,
		ErrorLog:      quiet,
	}

	// On the API server's host, it can use the API server's certificate.
	h := c.server.host
	listener := h.Listen("tcp", netip.AddrPortFrom(h.Addr(), 0).String())
	server := &http.Server{Handler: g, ErrorLog: quiet}
	go func() { _ = server.ServeTLS(listener, pkiFile(h, "apiserver.crt"), pkiFile(h, "apiserver.key")) }()
	c.t.Cleanup(func() { g.open(); _ = server.Close() })
	node.WriteFile(kubeconfigName, c.server.kubeconfig("https://"+listener.Addr().String(), c.token))
	return g
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodGet || !strings.HasSuffix(r.URL.Path, "/status") {
		g.proxy.ServeHTTP(w, r)
		return
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return // the sender has gone
	}
	// A write that is on its way arrives even if its sender has given up.
	write := r.Clone(context.Background())
	write.Body = io.NopCloser(bytes.NewReader(body))

	givesAddr := bytes.Contains(body, []byte(strconv.Quote(g.addr.String())))
	if givesAddr && g.caught.CompareAndSwap(nil, write) {
		<-g.opened
		http.Error(w, "the answer was lost", http.StatusBadGateway)
		return
	}
	time.Sleep(writeLag)
	if g.caught.Load() != nil {
		<-g.opened
	}
	g.proxy.ServeHTTP(w, write)
}

// waitCaught waits for the write, and returns the name of its Service.
func (g *gate) waitCaught() string {
	g.c.t.Helper()
	lab.Eventually(g.c.t, "a write of "+g.addr.String(), func() bool { return g.caught.Load() != nil })
	return path.Base(path.Dir(g.caught.Load().URL.Path))
}

// deliver sends the caught write to the API server, and returns the status of the answer.
func (g *gate) deliver() int {
	g.c.t.Helper()
	caught := g.caught.Load()
	request, err := http.NewRequest(caught.Method, g.c.api.url+caught.URL.RequestURI(), caught.Body)
	must(g.c.t, err)
	request.Header = caught.Header
	response, err := g.c.api.transport.RoundTrip(request)
	must(g.c.t, err)
	defer response.Body.Close()
	g.c.lab.Notef("delivered %s %s: %s", caught.Method, caught.URL.Path, response.Status)
	return response.StatusCode
}
