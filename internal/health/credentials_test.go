package health

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"vipd/internal/config"
)

type identity struct {
	cert            *x509.Certificate
	key             *ecdsa.PrivateKey
	certPEM, keyPEM string
}

// issue makes a certificate that ends after life. With no issuer it signs itself.
func issue(t *testing.T, name string, issuer *identity, life time.Duration) *identity {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	id := &identity{key: key, cert: &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().Add(life), IsCA: true, BasicConstraintsValid: true,
	}}
	if issuer == nil {
		issuer = id
	}
	der, err := x509.CreateCertificate(rand.Reader, id.cert, issuer.cert, key.Public(), issuer.key)
	must(t, err)
	id.cert, err = x509.ParseCertificate(der)
	must(t, err)
	keyDER, err := x509.MarshalECPrivateKey(key)
	must(t, err)
	id.certPEM = string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	id.keyPEM = string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: keyDER}))
	return id
}

// apiServer is like Kubernetes's: it asks for a certificate, and answers 401 unless
// root vouches for it. It returns a check of itself, and who was let in last.
func apiServer(t *testing.T, root *identity) (config.Check, *atomic.Value) {
	roots, user := x509.NewCertPool(), new(atomic.Value)
	roots.AddCert(root.cert)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if chain := r.TLS.PeerCertificates; len(chain) > 0 {
			opts := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
			for _, cert := range chain[1:] {
				opts.Intermediates.AddCert(cert)
			}
			if _, err := chain[0].Verify(opts); err == nil {
				user.Store(chain[0].Subject.CommonName)
				return
			}
		}
		w.WriteHeader(http.StatusUnauthorized)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert, ClientCAs: roots}
	server.StartTLS()
	t.Cleanup(server.Close)
	return config.Check{Kind: config.CheckHTTP, Target: server.URL, Insecure: true}, user
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func wantCause(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("want the cause %q, got %v", cause, err)
	}
}

func TestClientCertificates(t *testing.T) {
	t.Chdir(t.TempDir())
	root := issue(t, "root", nil, time.Hour)
	middle := issue(t, "middle", root, time.Hour)
	leaf, expired := issue(t, "leaf", middle, time.Hour), issue(t, "expired", root, -time.Hour)
	chain := leaf.certPEM + middle.certPEM
	anonymous, _ := apiServer(t, root)
	expect(t, anonymous, "401 Unauthorized; give the check credentials that the server accepts, with cert_file, token_file or headers")
	for name, c := range map[string]struct{ cert, key, cause string }{
		"a chain":         {chain, leaf.keyPEM, ""},
		"one file":        {chain + leaf.keyPEM, "", ""},
		"the key first":   {leaf.keyPEM + chain, "", ""},
		"from Windows":    {"\uFEFF" + strings.ReplaceAll(chain, "\n", "\r\n"), "\uFEFF" + leaf.keyPEM, ""},
		"no chain":        {leaf.certPEM, leaf.keyPEM, "does not accept cert_file"},
		"expired":         {expired.certPEM, expired.keyPEM, "cert_file expired on"},
		"no key":          {chain, "", "c.crt holds no key, so the check needs key_file"},
		"another's key":   {chain, root.keyPEM, "cert_file c.crt with key_file c.key: private key does not match"},
		"half of a chain": {chain[:len(chain)-10], leaf.keyPEM, "cert_file: c.crt is cut off"},
		"DER":             {string(leaf.cert.Raw), leaf.keyPEM, "c.crt is not in PEM format"},
		"a password":      {chain, strings.ReplaceAll(leaf.keyPEM, "EC PRIVATE", "ENCRYPTED PRIVATE"), "c.key has a password"},
	} {
		t.Run(name, func(t *testing.T) {
			check := anonymous
			check.CertFile = write(t, "c.crt", c.cert)
			if c.key != "" {
				check.KeyFile = write(t, "c.key", c.key)
			}
			expect(t, check, c.cause)
		})
	}
}

func TestACertificateThatAppearsLaterAndIsRotated(t *testing.T) {
	t.Chdir(t.TempDir())
	root := issue(t, "root", nil, time.Hour)
	check, user := apiServer(t, root)
	check.CertFile = "current.pem"
	run := newProbe(t.Context(), check)
	wantCause(t, run(t.Context()), "cert_file: open current.pem: no such file")
	for _, name := range []string{"first", "second"} {
		id := issue(t, name, root, time.Hour)
		must(t, os.Symlink(write(t, name, id.certPEM+id.keyPEM), check.CertFile))
		must(t, run(t.Context()))
		if got := user.Load(); got != name {
			t.Errorf("the server saw %v, want %s", got, name)
		}
		must(t, os.Remove(check.CertFile))
		must(t, run(t.Context()))
	}
}

func TestAHalfWrittenPairIsExcusedForAWhile(t *testing.T) {
	t.Chdir(t.TempDir())
	old, next := issue(t, "old", nil, time.Hour), issue(t, "next", nil, time.Hour)
	synctest.Test(t, func(t *testing.T) {
		var c credentials
		wantLoaded := func(id *identity) {
			t.Helper()
			must(t, c.loadCertificate("c.crt", "c.key"))
			if !c.cert.Leaf.Equal(id.cert) {
				t.Errorf("loaded %s, want %s", c.cert.Leaf.Subject, id.cert.Subject)
			}
		}
		write(t, "c.crt", old.certPEM)
		write(t, "c.key", old.keyPEM)
		wantLoaded(old)
		write(t, "c.crt", next.certPEM)
		wantLoaded(old)
		time.Sleep(rotationGrace - time.Millisecond)
		wantLoaded(old)
		time.Sleep(time.Millisecond)
		wantCause(t, c.loadCertificate("c.crt", "c.key"), "does not match")
		write(t, "c.key", next.keyPEM)
		wantLoaded(next)
		write(t, "c.key", "")
		wantLoaded(next)
	})
}

func serve(t *testing.T, handler http.HandlerFunc) config.Check {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	return config.Check{Kind: config.CheckHTTP, Target: server.URL, Insecure: true}
}

func TestTokens(t *testing.T) {
	t.Chdir(t.TempDir())
	check := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer secret" {
			w.WriteHeader(http.StatusForbidden)
		}
	})
	check.TokenFile = "token"
	expect(t, check, "token_file: open token: no such file")
	for text, cause := range map[string]string{
		"secret":           "",
		"secret\n":         "",
		"\uFEFFsecret\r\n": "",
		"secret2":          "403 Forbidden; the server does not accept token_file",
		"\r\n":             "token is empty",
		"secret\r\nX: y":   "must hold only the token",
		"Bearer secret":    "must hold only the token",
		"\xff\xfes\x00":    "token is UTF-16",
	} {
		write(t, "token", text)
		expect(t, check, cause)
	}

	run := newProbe(t.Context(), check)
	write(t, "token", "stale")
	wantCause(t, run(t.Context()), "403")
	write(t, "token", "secret")
	must(t, run(t.Context()))
	write(t, "token", "") // as it is for a moment while a shell rewrites it
	must(t, run(t.Context()))
}

func TestOddFilesFailAtOnce(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, syscall.Mkfifo("pipe", 0o600))
	must(t, os.Truncate(write(t, "huge", ""), 1<<30))
	check := serve(t, func(http.ResponseWriter, *http.Request) {})
	for path, cause := range map[string]string{"pipe": "pipe is not a regular file", ".": "not a regular file", "huge": "huge is larger than 1 MiB"} {
		withToken, withCert := check, check
		withToken.TokenFile, withCert.CertFile = path, path
		expect(t, withToken, cause)
		expect(t, withCert, cause)
	}
	check.Insecure, check.CAFile = false, "pipe"
	expect(t, check, "ca_file: pipe is not a regular file")
}

func TestHeadersAndBody(t *testing.T) {
	check := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintln(w, r.Host, r.TLS.ServerName, r.UserAgent(), r.Header.Get("X-Key"))
	})
	check.ServerName = "tls.example"
	check.Body = "tls.example tls.example vipd"
	expect(t, check, "")
	check.Headers = map[string]config.Secret{"Host": "app.example", "User-Agent": "probe", "X-Key": "secret"}
	expect(t, check, `the answer does not contain "tls.example tls.example vipd"`)
	check.Body = "app.example tls.example probe secret"
	expect(t, check, "")
}

func TestOnlyTheStartOfABodyIsRead(t *testing.T) {
	check := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, strings.Repeat(".", config.MaxBody-2), "inout", strings.Repeat(".", config.MaxBody))
		<-r.Context().Done()
	})
	check.Body = "in"
	expect(t, check, "")
	check.Body = "out"
	expect(t, check, `the first 64 KiB of the answer do not contain "out"`)
}

func TestCredentialsStayWithTheirHost(t *testing.T) {
	other := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the check followed a redirect") })
	check := serve(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, other.Target, http.StatusFound) })
	check.TokenFile = write(t, filepath.Join(t.TempDir(), "token"), "secret")
	expect(t, check, "status 302")
}

func TestABrokenAnswerThatRepeatsASecretIsNotQuoted(t *testing.T) {
	check := serve(t, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Location", "http://[?key="+r.Header.Get("X-Key"))
		w.WriteHeader(http.StatusFound)
	})
	check.Headers = map[string]config.Secret{"X-Key": "secret"}
	expect(t, check, "Location header (hidden)")
}
