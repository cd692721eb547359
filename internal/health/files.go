package health

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"syscall"
)

// maxFile limits each file that an http check names.
const maxFile = 1 << 20

func readRoots(path string) (*x509.CertPool, error) {
	f, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	pem, err := io.ReadAll(io.LimitReader(f, maxFile))
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", path)
	}
	return roots, nil
}

func readPEM(path string) ([]byte, error) {
	data, err := readText(path)
	switch begun := bytes.Count(data, []byte("-----BEGIN")); {
	case err != nil:
		return nil, err
	case begun == 0:
		return nil, fmt.Errorf("%s is not in PEM format", path)
	// A whole block has four runs of dashes. crypto/tls would use the part of a chain that is there.
	case bytes.Count(data, []byte("-----")) < 4*begun:
		return nil, fmt.Errorf("%s is cut off", path)
	case bytes.Contains(data, []byte("BEGIN ENCRYPTED")), bytes.Contains(data, []byte("4,ENCRYPTED")):
		return nil, fmt.Errorf("the key in %s has a password, and vipd needs one without", path)
	}
	return data, nil
}

// readText returns a small file's text, without a byte-order mark or space around it.
func readText(path string) ([]byte, error) {
	f, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxFile+1))
	text := bytes.TrimSpace(bytes.TrimPrefix(data, []byte("\uFEFF")))
	switch {
	case err != nil:
		return nil, err
	case len(data) > maxFile:
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxFile>>20)
	case len(text) == 0:
		return nil, fmt.Errorf("%s is empty", path)
	case bytes.HasPrefix(text, []byte("\xff\xfe")), bytes.HasPrefix(text, []byte("\xfe\xff")):
		return nil, fmt.Errorf("%s is UTF-16; save it as UTF-8", path)
	}
	return text, nil
}

// openRegular refuses a pipe or a device, which could make a run wait for ever.
func openRegular(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}
