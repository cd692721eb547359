package config

import (
	"net/netip"
	"net/url"
	"regexp"
	"strings"
)

// credentialFiles reads the paths of an http check's certificate, key and token.
// It opens none, because an installer may write them after vipd has started.
func (r *report) credentialFiles(c *Check, f fields) {
	c.CertFile = r.credentialPath(f.get("cert_file"))
	c.KeyFile = r.credentialPath(f.get("key_file"))
	c.TokenFile = r.credentialPath(f.get("token_file"))
	if f.get("key_file") != nil && f.lacks("cert_file") {
		r.fail(f.get("key_file"), "add cert_file, which alone is enough if one file has both", "is a key with no certificate")
	}
}

// pastedCredential matches PEM, the same in base64 as a kubeconfig has it, a JSON
// web token, and the value of an Authorization header.
var pastedCredential = regexp.MustCompile(`^\s*(-----BEGIN|LS0tLS1CRUdJT|eyJ[\w-]+\.[\w-]+\.|Bearer )`)

// credentialPath refuses a secret in place of a path, which a failing check would show.
func (r *report) credentialPath(v *value) string {
	if v != nil && pastedCredential.MatchString(v.text) {
		r.fail(v, "save it in a file, and give that file's path", "this is a file's content, not its path")
		return ""
	}
	return r.filePath(v)
}

// checkCredentials reports those that clash, or that do not suit the check's URL.
func (r *report) checkCredentials(c *Check, f fields, u *url.URL) {
	var sources []string // of the Authorization header
	var at *value
	if c.Headers["Authorization"] != "" {
		sources, at = append(sources, "an Authorization header"), f.get("headers")
	}
	if c.TokenFile != "" {
		sources, at = append(sources, "token_file"), f.get("token_file")
	}
	if u.User != nil {
		sources = append(sources, "a user in the URL")
	}
	plain := u.Scheme == "http"
	switch {
	case len(sources) > 1:
		r.fail(at, "keep one of them", "the check has %s, but a request can carry only one", joinWords(sources, "and"))
	case at != nil && plain && !isLoopback(u.Hostname()):
		r.warn(at, "the URL is not https, so anyone on the network can read the credentials")
	}
	if plain && c.CertFile != "" {
		r.warn(f.get("cert_file"), "has no effect, because the URL is not https")
	}
}

func isLoopback(host string) bool {
	addr, _ := netip.ParseAddr(host)
	return addr.IsLoopback() || strings.EqualFold(host, "localhost")
}
