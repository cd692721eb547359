package health

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
	"time"

	"vipd/internal/config"
)

// selfSigned makes a certificate for the name kubernetes alone, and a file of it.
func selfSigned(t *testing.T) (tls.Certificate, string) {
	public, private, err := ed25519.GenerateKey(nil)
	must(t, err)
	template := &x509.Certificate{DNSNames: []string{"kubernetes"}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	must(t, err)
	path := filepath.Join(t.TempDir(), "ca.crt")
	must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}, path
}

func TestOnLoopbackTheAuthorityCountsAndNotTheName(t *testing.T) {
	cert, ours := selfSigned(t)
	_, others := selfSigned(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	server.StartTLS()
	defer server.Close()
	expect(t, config.Check{Kind: config.CheckHTTP, Target: server.URL, CAFile: ours}, "")
	expect(t, config.Check{Kind: config.CheckHTTP, Target: server.URL, CAFile: others}, "unknown authority")
	if onLoopback("https://192.0.2.11:6443/readyz") {
		t.Error("another host counts as loopback")
	}
}
