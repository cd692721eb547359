//go:build kube

package kube

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"time"

	"vipd/internal/lab"
)

// client speaks JSON to an API server, from a machine of the lab.
type client struct {
	t         lab.T
	url       string
	token     string // empty for an anonymous client
	transport *http.Transport
	timeout   time.Duration
}

func newClient(t lab.T, from *lab.Host, server netip.AddrPort, caFile, token string) *client {
	t.Helper()
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(readFile(t, caFile))) {
		t.Fatalf("%s has no certificate", caFile)
	}
	transport := &http.Transport{
		DialContext:         from.DialContext,
		TLSClientConfig:     &tls.Config{RootCAs: roots},
		MaxIdleConnsPerHost: 16,
	}
	t.Cleanup(transport.CloseIdleConnections)
	return &client{t: t, url: "https://" + server.String(), token: token, transport: transport, timeout: lab.Patience}
}

// refusal is an answer whose status is not 2xx.
type refusal struct {
	code int
	text string
}

func (r refusal) Error() string { return fmt.Sprintf("status %d: %s", r.code, r.text) }

func refusedWith(err error, code int) bool {
	r, ok := errors.AsType[refusal](err)
	return ok && r.code == code
}

// open sends a request, and returns the body of a successful answer. A timeout of 0 is none.
func (c *client) open(method, path string, body any, timeout time.Duration) (io.ReadCloser, error) {
	var encoded bytes.Buffer
	if body != nil {
		if err := json.NewEncoder(&encoded).Encode(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequest(method, c.url+path, &encoded)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/merge-patch+json")
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	response, err := (&http.Client{Transport: c.transport, Timeout: timeout}).Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body) // the status is the news
		return nil, fmt.Errorf("%s %s: %w", method, path, refusal{response.StatusCode, string(text)})
	}
	return response.Body, nil
}

// try sends body and reads the answer into out. Either may be nil. Any goroutine may call it.
func (c *client) try(method, path string, body, out any) error {
	answer, err := c.open(method, path, body, c.timeout)
	if err != nil {
		return err
	}
	defer answer.Close()
	text, err := io.ReadAll(answer)
	if err != nil || out == nil {
		return err
	}
	return json.Unmarshal(text, out)
}

// do is try for a request that must succeed.
func (c *client) do(method, path string, body, out any) {
	c.t.Helper()
	must(c.t, c.try(method, path, body, out))
}

// remove deletes an object, if it exists.
func (c *client) remove(path string) {
	c.t.Helper()
	if err := c.try(http.MethodDelete, path, nil, nil); !refusedWith(err, http.StatusNotFound) {
		must(c.t, err)
	}
}

// mergePatch returns a patch that sets one nested field. A nil value removes it.
func mergePatch(value any, path ...string) any {
	if len(path) == 0 {
		return value
	}
	return map[string]any{path[0]: mergePatch(value, path[1:]...)}
}
