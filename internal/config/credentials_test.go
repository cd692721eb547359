package config

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

// withChecks returns a file whose one group has these lines.
func withChecks(text string) string {
	return head + "groups:\n  a:\n    addresses: 192.0.2.1\n    " + text + "\n"
}

func TestHTTPKeysLoadWithoutTheirFiles(t *testing.T) {
	text := withChecks(`checks:
    - http: https://127.0.0.1:6443/readyz
      cert_file: tls/c.crt
      key_file: /c.key
      token_file: token
      headers: {host: "api:6443", x-version: 1.10, COOKIE: "a=b;"}
      body: ' "up",'
    ports: {port: 443, check: {http: /readyz, cert_file: both.pem, body: "ok\n"}}`)
	must(t, schemaError(t, text))
	inFolder(t, map[string]string{"etc/v.yaml": text})
	cfg, err := LoadSecure("etc/v.yaml")
	must(t, err)
	same(t, 0, len(cfg.Warnings))

	want := defaultCheck()
	want.Kind, want.Target, want.CertFile, want.Body = CheckHTTP, "https:///readyz", "etc/both.pem", "ok"
	same(t, &want, cfg.Groups[0].Ports[0].Check)
	want.Target, want.Body = "https://127.0.0.1:6443/readyz", ` "up",`
	want.CertFile, want.KeyFile, want.TokenFile = "etc/tls/c.crt", "/c.key", "etc/token"
	want.Headers = map[string]Secret{"Host": "api:6443", "X-Version": "1.10", "Cookie": "a=b;"}
	same(t, []Check{want}, cfg.Groups[0].Checks)
}

func TestProblemsOfHTTPKeys(t *testing.T) {
	const get = "http: 'https://a/', "
	for _, c := range [][2]string{
		{get + "key_file: k", "key_file: is a key with no certificate"},
		{get + "token: s3cret", "did you mean token_file?"},
		{get + "token_file: eyJs3cret.e30.x", "content, not its path"},
		{get + `cert_file: "-----BEGIN X-----\ns3cret"`, "content, not its path"},
		{get + "token_file: t, headers: {authorization: s3cret}", "an Authorization header and token_file"},
		{"http: 'https://u:s3cret@a/', token_file: t", "token_file and a user in the URL"},
		{"http: 'https://u:s3cret@a/', headers: {Authorization: x}", "header and a user in the URL"},
		{get + "headers: ['A: s3cret']", "needs a map"},
		{get + "headers: {Authorization:Bearer s3cret}", "that HTTP forbids"},
		{get + `headers: {"A\r\nB": s3cret}`, "that HTTP forbids"},
		{get + "headers: {A: b, s3cret}", "a header has no value"},
		{get + `headers: {A: "s3cret\r\nB: c"}`, "headers.A: has a line break"},
		{get + "headers: {A: ''}", "is empty"},
		{get + "headers: {A: [s3cret]}", "needs a single value"},
		{get + "headers: {A: !s3cret }", "as a tag"},
		{get + "headers: {X-Key: s3cret, x-key: b}", "repeated key"},
		{get + "headers: {Host: 'https://s3cret'}", "is not a host"},
		{get + "headers: {content-length: 1}", "cannot set this header"},
		{get + "body: ' '", "is empty"},
		{get + `body: {"status": "ok"}`, "quotes around JSON"},
		{get + "body: " + strings.Repeat("x", MaxBody+1), "64 KiB"},
		{"tcp: 1, cert_file: c", "cert_file: is only for an http check"},
		{"tcp: 1, key_file: k", "key_file: is only for an http check"},
		{"exec: a, token_file: t", "token_file: is only for an http check"},
		{"link: a, headers: {A: s3cret}", "headers: is only for an http check"},
		{"systemd: a, body: ok", "body: is only for an http check"},
	} {
		_, err := Parse("f.yaml", []byte(withChecks("checks: {"+c[0]+"}")))
		wantError(t, err, c[1])
		if strings.Contains(fmt.Sprint(err), "s3cret") {
			t.Errorf("the error shows a secret: %v", err)
		}
	}
}

func TestCredentialsOverPlainHTTPWarn(t *testing.T) {
	for text, want := range map[string]string{
		"checks: {http: 'http://192.0.2.9/', token_file: t}":        "token_file: the URL is not https",
		"checks: {http: 'http://a/', headers: {Authorization: x}}":  "headers: the URL is not https",
		"ports: {port: 80, check: {http: /healthz, token_file: t}}": "token_file: the URL is not https",
		"checks: {http: 'http://127.0.0.1/', cert_file: c}":         "cert_file: has no effect",
		"checks: {http: 'http://[::1]/', token_file: t}":            "",
		"checks: {http: 'http://localhost/', token_file: t}":        "",
		"checks: {http: 'https://a/', token_file: t}":               "",
		"checks: {http: 'http://a/', headers: {Accept: x}}":         "",
	} {
		got := strings.Join(mustParse(t, withChecks(text)).Warnings, "\n")
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%s: want the warning %q, got %q", text, want, got)
		}
	}
}

func TestHeaderValuesAreHiddenYetTheirChangesCount(t *testing.T) {
	text := withChecks("checks: {http: 'http://a/', headers: {X-Key: s3cret}}\n    ports: {port: 80, check: {http: /, headers: {X-Key: s3cret}}}")
	old, next := mustParse(t, text), mustParse(t, strings.ReplaceAll(text, "s3cret", "s3cret2"))
	changes := Diff(old, next)
	same(t, []Change{
		{"groups.a.checks", "groups.a.checks: changes", false},
		{"groups.a.ports", "groups.a.ports: 80/tcp changes its check", false},
	}, changes)

	out, err := old.JSON()
	must(t, err)
	same(t, 2, strings.Count(string(out), `"X-Key": "(hidden)"`))
	var shown strings.Builder
	check := old.Groups[0].Checks[0]
	fmt.Fprintf(&shown, "%s %+v %#v", out, check, check)
	slog.New(slog.NewJSONHandler(&shown, nil)).Info("", "check", check)
	if strings.Contains(shown.String(), "s3cret") {
		t.Errorf("a header's value shows: %s", &shown)
	}

	// The balancer starts a backend's check again only if this text changes.
	name := func(c *Config) string { return fmt.Sprintf("%#v", c.Groups[0].Ports[0].Check) }
	same(t, name(old), name(mustParse(t, text)))
	if name(old) == name(next) {
		t.Error("two checks with different headers print alike")
	}
}
