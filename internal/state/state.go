// Package state stores what must outlast a reboot.
package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// format is the version of the file. Later releases add fields without changing
// it; fields that this release does not know are kept as they are.
const format = 1

const (
	fileName = "state.json"
	maxSize  = 1 << 20
)

// State is the file's content.
type State struct {
	Drained bool `json:"drained"`
	// Forced says that the drain releases addresses which no other host can take.
	Forced bool `json:"forced"`
	// Peers are members met before.
	Peers []netip.AddrPort `json:"peers"`
	// Last are the addresses last held in per-node groups.
	Last []netip.Addr `json:"last"`
	// Pinned are the addresses that an operator moved to this host.
	Pinned []netip.Addr `json:"pinned,omitempty"`
	// Hooks are those that a restart cut short, for the next process to run.
	Hooks []Hook `json:"hooks"`
	// Trials say when this host last started the service of each group that it holds, if
	// the group has a check with when: holding.
	Trials map[string]time.Time `json:"trials,omitempty"`
	// Forgotten are the hosts that an operator has removed.
	Forgotten []Tombstone `json:"forgotten,omitempty"`
	// Generation is the highest of any route so far, so that the next one beats them all.
	Generation uint64 `json:"generation,omitempty"`
}

// Tombstone is the file's form of an election.Tombstone.
type Tombstone struct {
	Host   netip.AddrPort `json:"host"`
	Name   string         `json:"name,omitempty"`
	Serial uint64         `json:"serial"`
	Back   bool           `json:"back,omitempty"`
}

// Hook is a change that a group's hooks have yet to hear of.
type Hook struct {
	Group     string       `json:"group"`
	Addresses []netip.Addr `json:"addresses"`
	Reason    string       `json:"reason"`
	From      string       `json:"from,omitempty"`
	To        string       `json:"to,omitempty"`
}

var knownKeys = []string{"format", "drained", "forced", "peers", "last", "pinned", "hooks", "trials", "forgotten", "generation"}

// File is the state file in one folder. It is for one goroutine at a time.
type File struct {
	path   string
	fields map[string]json.RawMessage
	// keep is why the file on disk must not be replaced.
	keep error
}

// Open reads the state in dir. Even with an error it returns a File, and an empty
// State: addresses are served whatever has happened to the disk.
func Open(dir string) (*File, State, error) {
	f := &File{path: filepath.Join(dir, fileName)}
	data, err := read(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, State{}, nil
	}
	if err != nil {
		f.keep = fmt.Errorf("cannot read the state file: %w", err)
		return f, State{}, f.keep
	}
	s, fields, err := parse(data)
	if _, newer := errors.AsType[newerError](err); newer {
		f.keep = fmt.Errorf("the state file %s %w; it is left alone and not used", f.path, err)
		return f, State{}, f.keep
	}
	if err != nil {
		if moveErr := os.Rename(f.path, f.path+".corrupt"); moveErr != nil {
			f.keep = fmt.Errorf("the state file %s is corrupt (%w), and cannot be set aside: %w", f.path, err, moveErr)
			return f, State{}, f.keep
		}
		return f, State{}, fmt.Errorf("the state file %s was corrupt (%w); it is kept as %s.corrupt, and any drain is forgotten", f.path, err, fileName)
	}
	f.fields = fields
	return f, s, nil
}

func read(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxSize))
}

type newerError int

func (e newerError) Error() string { return fmt.Sprintf("has format %d, from a later release", int(e)) }

func parse(data []byte) (s State, fields map[string]json.RawMessage, err error) {
	var head struct {
		Format int `json:"format"`
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return State{}, nil, err
	}
	switch {
	case head.Format > format:
		return State{}, nil, newerError(head.Format)
	case head.Format < 1:
		return State{}, nil, errors.New("it has no format")
	}
	if err := errors.Join(json.Unmarshal(data, &s), json.Unmarshal(data, &fields)); err != nil {
		return State{}, nil, err
	}
	if s.hasEmptyAddress() {
		return State{}, nil, errors.New("it has an empty address")
	}
	// Keys are read in any letter case, so a copy of one could override what is saved.
	maps.DeleteFunc(fields, func(key string, _ json.RawMessage) bool {
		return slices.ContainsFunc(knownKeys, func(known string) bool { return strings.EqualFold(key, known) })
	})
	return s, fields, nil
}

func (s State) hasEmptyAddress() bool {
	addrs := slices.Concat(s.Last, s.Pinned)
	for _, h := range s.Hooks {
		addrs = append(addrs, h.Addresses...)
	}
	return slices.Contains(addrs, netip.Addr{}) || slices.ContainsFunc(s.Peers, func(p netip.AddrPort) bool { return !p.IsValid() })
}

// Save replaces the file atomically: a crash leaves the old state or the new.
func (f *File) Save(s State) error {
	if f.keep != nil {
		return f.keep
	}
	data, err := f.encode(s)
	if err == nil {
		err = replace(f.path, data)
	}
	if err != nil {
		return fmt.Errorf("cannot write the state file: %w", err)
	}
	return nil
}

func (f *File) encode(s State) ([]byte, error) {
	known, err := json.Marshal(struct {
		Format int `json:"format"`
		State
	}{format, s})
	if err != nil {
		return nil, err
	}
	fields := maps.Clone(f.fields)
	if err := json.Unmarshal(known, &fields); err != nil {
		return nil, err
	}
	data, err := json.MarshalIndent(fields, "", "  ")
	return append(data, '\n'), err
}

func replace(path string, data []byte) error {
	dir := filepath.Dir(path)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	next, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = next.Write(data)
	if err = errors.Join(err, next.Sync(), next.Close()); err == nil {
		err = os.Rename(next.Name(), path)
	}
	if err != nil {
		_ = os.Remove(next.Name())
		return err
	}
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
