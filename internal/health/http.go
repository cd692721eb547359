package health

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"vipd/internal/config"
)

const (
	maxReply  = 64 << 10 // of the headers, and again of the body
	maxCAFile = 1 << 20
)

func probeHTTP(ctx context.Context, check config.Check) error {
	tlsConfig := &tls.Config{ServerName: check.ServerName, InsecureSkipVerify: check.Insecure}
	if check.CAFile != "" && !check.Insecure {
		// Read at each run: kubeadm writes the file after the daemon has started.
		roots, err := readRoots(check.CAFile)
		if err != nil {
			return fmt.Errorf("ca_file: %w", err)
		}
		tlsConfig.RootCAs = roots
		if check.ServerName == "" && onLoopback(check.Target) {
			verifyChainOnly(tlsConfig)
		}
	}
	// No proxy, and a new connection each time: an old one can outlive its listener.
	transport := &http.Transport{
		DialContext:            dialer.DialContext,
		TLSClientConfig:        tlsConfig,
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: maxReply,
	}
	// This also ends a dial or handshake that the request has given up on.
	defer transport.CloseIdleConnections()
	client := http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}

	req, err := http.NewRequestWithContext(ctx, http.MethodGet, check.Target, nil)
	if err != nil {
		return networkCause(err)
	}
	req.Header.Set("User-Agent", "vipd")
	if check.ServerName != "" {
		req.Host = check.ServerName
	}
	resp, err := client.Do(req)
	if err != nil {
		return networkCause(err)
	}
	defer resp.Body.Close()
	// Reading the body spares the server a reset in its log.
	_, err = io.Copy(io.Discard, io.LimitReader(resp.Body, maxReply))
	if !accepts(check.Status, resp.StatusCode) {
		return fmt.Errorf("status %s", strings.TrimSpace(fmt.Sprint(resp.StatusCode, " ", http.StatusText(resp.StatusCode))))
	}
	if err != nil {
		return fmt.Errorf("read the reply: %w", networkCause(err))
	}
	return nil
}

func onLoopback(target string) bool {
	u, err := url.Parse(target)
	if err != nil {
		return false
	}
	addr, _ := netip.ParseAddr(u.Hostname())
	return addr.IsLoopback() || u.Hostname() == "localhost"
}

// verifyChainOnly accepts any name in a certificate from the given authorities.
// A server on loopback is this host's, and kubeadm's certificate, like many, does
// not name 127.0.0.1.
func verifyChainOnly(c *tls.Config) {
	c.InsecureSkipVerify = true
	c.VerifyConnection = func(state tls.ConnectionState) error {
		opts := x509.VerifyOptions{Roots: c.RootCAs, Intermediates: x509.NewCertPool()}
		for _, cert := range state.PeerCertificates[1:] {
			opts.Intermediates.AddCert(cert)
		}
		_, err := state.PeerCertificates[0].Verify(opts)
		return err
	}
}

func accepts(codes []int, code int) bool {
	if len(codes) == 0 {
		return code >= 200 && code <= 299
	}
	return slices.Contains(codes, code)
}

func readRoots(path string) (*x509.CertPool, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	pem, err := io.ReadAll(io.LimitReader(f, maxCAFile))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return roots, nil
}
