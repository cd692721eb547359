package notify

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"

	"vipd/internal/config"
)

const maxAnswer = 64 << 10 // bytes of headers, and of body

func post(ctx context.Context, t config.Target, body []byte) error {
	ctx, cancel := within(ctx, webhookLimit)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, string(t.Webhook), bytes.NewReader(body))
	if err != nil {
		return errors.New("the URL is not valid")
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "vipd")
	for name, value := range t.Headers {
		req.Header.Set(name, string(value))
	}
	req.Host = cmp.Or(req.Header.Get("Host"), req.Host)
	// A connection that is kept could have left from an address that has since moved.
	transport := &http.Transport{
		Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxAnswer,
		Protocols: new(http.Protocols),
	}
	transport.Protocols.SetHTTP1(true) // the shipped binary has no other
	// This also ends a dial or handshake that the request has given up on.
	defer transport.CloseIdleConnections()
	client := http.Client{Transport: transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	resp, err := client.Do(req)
	if err != nil {
		return cmp.Or(context.Cause(ctx), withoutSecrets(err))
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, io.LimitReader(resp.Body, maxAnswer)) // it only spares the server a reset
	return judge(resp.StatusCode)
}

// judge never quotes the answer, which may repeat the request.
func judge(code int) error {
	status := strings.TrimSpace(fmt.Sprintf("status %d %s", code, http.StatusText(code)))
	switch {
	case code/100 == 2:
		return nil
	case code/100 == 3:
		return errors.New(status + "; vipd follows no redirect, so write the final URL")
	case code == http.StatusBadRequest, code == http.StatusRequestEntityTooLarge, code == http.StatusUnprocessableEntity:
		return refusal{errors.New(status)}
	}
	return errors.New(status)
}

// withoutSecrets puts an error of net/http in fixed words. Its own quote the URL, the host and the answer.
func withoutSecrets(err error) error {
	if e, ok := errors.AsType[*net.DNSError](err); ok {
		if e.IsNotFound {
			return errors.New("the host's name is not known")
		}
		return errors.New("the host's name cannot be looked up")
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	if _, ok := errors.AsType[x509.HostnameError](err); ok {
		return errors.New("the server's certificate is for another name")
	}
	if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("the server's certificate has expired, or is from an authority that this host does not trust")
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the server closed the connection with no answer")
	}
	return errors.New("the server or the proxy gave no valid answer; check the URL's scheme and port")
}
