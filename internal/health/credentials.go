package health

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"strings"
	"time"
)

// rotationGrace is how long the last good credential stands in for files that
// cannot be used. A certificate and its key are not written at the same instant,
// and the kubelet removes its link before it makes the next. Neither should move
// an address, but a file that stays broken must show before a restart finds it.
const rotationGrace = 10 * time.Second

// credentials are the last good certificate and token of one check.
type credentials struct {
	cert            *tls.Certificate
	certPEM, keyPEM []byte // what cert was parsed from
	certGrace       grace

	token      string
	tokenGrace grace
}

// loadCertificate brings c.cert up to date. With no keyFile, certFile has the key too.
func (c *credentials) loadCertificate(certFile, keyFile string) error {
	return c.certGrace.excuse(c.readCertificate(certFile, keyFile))
}

// loadToken brings c.token up to date.
func (c *credentials) loadToken(path string) error {
	return c.tokenGrace.excuse(c.readToken(path))
}

func (c *credentials) readCertificate(certFile, keyFile string) error {
	certPEM, err := readPEM(certFile)
	if err != nil {
		return fmt.Errorf("cert_file: %w", err)
	}
	keyPEM, files := certPEM, "cert_file "+certFile
	if keyFile != "" {
		if keyPEM, err = readPEM(keyFile); err != nil {
			return fmt.Errorf("key_file: %w", err)
		}
		files += " with key_file " + keyFile
	} else if !bytes.Contains(certPEM, []byte("PRIVATE KEY-----")) {
		return fmt.Errorf("cert_file: %s holds no key, so the check needs key_file", certFile)
	}
	if bytes.Equal(certPEM, c.certPEM) && bytes.Equal(keyPEM, c.keyPEM) {
		return nil // parsing an RSA key is costly
	}
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err == nil && cert.Leaf == nil { // GODEBUG can leave it out
		cert.Leaf, err = x509.ParseCertificate(cert.Certificate[0])
	}
	if err != nil {
		return fmt.Errorf("%s: %s", files, strings.TrimPrefix(err.Error(), "tls: "))
	}
	c.cert, c.certPEM, c.keyPEM = &cert, certPEM, keyPEM
	return nil
}

func (c *credentials) readToken(path string) error {
	data, err := readText(path)
	if err != nil {
		return fmt.Errorf("token_file: %w", err)
	}
	token := string(data)
	if strings.ContainsFunc(token, func(c rune) bool { return c <= ' ' || c > '~' }) {
		return fmt.Errorf("token_file: %s must hold only the token: one word of ASCII text", path)
	}
	c.token = token
	return nil
}

// A grace excuses the failures to read a credential for rotationGrace, if it was good before.
type grace struct {
	wasGood     bool
	brokenSince time.Time
}

// excuse notes the outcome of a read, and returns the error that should fail the run.
func (g *grace) excuse(err error) error {
	if err == nil {
		*g = grace{wasGood: true}
		return nil
	}
	if g.brokenSince.IsZero() {
		g.brokenSince = time.Now()
	}
	if g.wasGood && time.Since(g.brokenSince) < rotationGrace {
		return nil
	}
	return err
}
