package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"vipd/cmd/vipd-bgp/internal/kernel"
	"vipd/internal/config"
	"vipd/internal/netif"
)

// file is the configuration, and what follows from it.
type file struct {
	*config.Config
	// passwords are by path.
	passwords map[string]password
	// attributes has every virtual address.
	attributes map[netip.Addr]*config.RouteAttributes
	source     kernel.Source
}

// password may have both an error, and the text from when it could last be read.
type password struct {
	text string
	err  error
}

// readFile takes the file that was in use, or an empty one.
func readFile(cfg *config.Config, old *file) *file {
	f := &file{Config: cfg, passwords: map[string]password{}, attributes: map[netip.Addr]*config.RouteAttributes{}}
	for _, peer := range cfg.BGP.Peers {
		if path := peer.PasswordFile; path != "" {
			text, err := readPassword(path)
			if err != nil {
				text = old.passwords[path].text
			}
			f.passwords[path] = password{text, err}
		}
	}
	for i := range cfg.Groups {
		for _, a := range cfg.Groups[i].Addresses {
			f.attributes[a.Addr] = &cfg.Groups[i].BGP
		}
	}
	// The daemon may not have read the file yet, and takes a new port only when it restarts.
	f.source = kernel.Source{
		Links:  newestFirst(netif.RouteLinkName(netif.MarkFor(cfg.Cluster.Port)), old.source.Links),
		Tables: newestFirst(cfg.Announce.Table, old.source.Tables),
	}
	return f
}

// newestFirst returns a value, and the earlier ones that differ from it.
func newestFirst[T comparable](value T, old []T) []T {
	return append([]T{value}, slices.DeleteFunc(slices.Clone(old), func(earlier T) bool { return earlier == value })...)
}

func (f *file) lacksPassword() bool {
	for _, p := range f.passwords {
		if p.err != nil {
			return true
		}
	}
	return false
}

func (f *file) troubles() (troubles []string) {
	for path, p := range f.passwords {
		if p.err != nil && p.text != "" {
			troubles = append(troubles, fmt.Sprintf("the earlier password is in use: %s: %v", path, p.err))
		}
	}
	slices.Sort(troubles)
	return troubles
}

// readPassword drops what editors and echo put around a line. Its errors never quote the file.
func readPassword(path string) (string, error) {
	in, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	var data []byte
	if err == nil {
		defer in.Close()
		if info, statErr := in.Stat(); statErr == nil && !info.Mode().IsRegular() {
			return "", errors.New("not a regular file")
		}
		data, err = io.ReadAll(io.LimitReader(in, 4096))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return "", pathErr.Err
	}
	const byteOrderMark = "\uFEFF"
	switch text := strings.Trim(strings.TrimPrefix(string(data), byteOrderMark), " \t\r\n"); {
	case err != nil:
		return "", err
	case text == "":
		return "", errors.New("the file is empty")
	case strings.Contains(text, "\x00"):
		return "", errors.New("the file is not plain text; save it as UTF-8")
	case strings.ContainsAny(text, "\r\n"):
		return "", errors.New("the file has more than one line")
	case len(text) > unix.TCP_MD5SIG_MAXKEYLEN:
		return "", fmt.Errorf("a password has at most %d bytes", unix.TCP_MD5SIG_MAXKEYLEN)
	default:
		return text, nil
	}
}
