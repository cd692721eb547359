//go:build compat

package api

import (
	"go/types"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// declarations are the API of a sample module, before and after a move.
const declarations = `
type State uint8
const Held State = 1
type Claim struct{ State State }
type Record struct {
	Name   string
	Claims map[string][]*Claim
	Detail detail
}
type detail struct{ Text string }
func (r Record) Holds(addr string) bool { return false }
func (r *Record) Clear() {}
type Event interface{ isEvent() }
type Tick struct{}
func (Tick) isEvent() {}
type Clock interface{ Now() int64 }
type Set[T ~int | ~string] struct{ Items []T }
func (s Set[T]) Has(item T) bool { return false }
`

const aliases = `
import "vipd/election/internal/record"
type (
	State = record.State
	Claim = record.Claim
	Record = record.Record
	Event = record.Event
	Tick = record.Tick
	Clock = record.Clock
	Set[T ~int | ~string] = record.Set[T]
)
const Held = record.Held
`

// sample maps the path of each package in a module to its declarations.
type sample map[string]string

func inOnePackage() sample {
	return sample{
		"election": declarations + "func Step(Event, Set[string]) Record { return Record{} }",
		"daemon":   `import "vipd/election"; func Last() election.Record { return election.Record{} }`,
		"empty":    "",
	}
}

func behindAliases() sample {
	s := inOnePackage()
	s["election"] = strings.Replace(s["election"], declarations, aliases, 1)
	s["election/internal/record"] = declarations
	return s
}

// edited replaces each old text, which must be there, with the new one after it.
func (s sample) edited(t *testing.T, pairs ...string) sample {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		found := false
		for path, text := range s {
			found = found || strings.Contains(text, pairs[i])
			s[path] = strings.ReplaceAll(text, pairs[i], pairs[i+1])
		}
		if !found {
			t.Fatalf("the sample has no %q", pairs[i])
		}
	}
	return s
}

func (s sample) load(t *testing.T) []*types.Package {
	t.Helper()
	dir := t.TempDir()
	files := map[string]string{"go.mod": "module " + module + "\ngo 1.26\n"}
	for path, text := range s {
		files[path+"/api.go"] = "package " + filepath.Base(path) + "\n" + text + "\n"
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return loadPublic(t, dir)
}

func TestOnlyARealChangeBehindAnAliasFails(t *testing.T) {
	baselines := map[string][]*types.Package{
		"before the move": inOnePackage().load(t),
		"after the move":  behindAliases().load(t),
	}
	for name, c := range map[string]struct {
		edits []string
		want  string // empty for a compatible change
	}{
		"the move alone":        {},
		"a field is added":      {[]string{"Name   string", "Name string; Age int"}, ""},
		"a method is added":     {[]string{"type Event interface", "func (Record) Age() int { return 0 }; type Event interface"}, ""},
		"a hidden name changes": {[]string{"detail", "note"}, ""},
		"the inner name changes": {[]string{
			"record.Claim", "record.Entry", "type Claim struct", "type Entry struct", "*Claim", "*Entry",
		}, ""},

		"a field is removed":           {[]string{"Name   string", ""}, "election.Record.Name: removed"},
		"a field changes type":         {[]string{"Name   string", "Name int"}, "election.Record.Name: changed from string to int"},
		"a method is removed":          {[]string{"Holds(", "holds("}, "election.Record.Holds: removed"},
		"a pointer method is removed":  {[]string{"Clear(", "clear("}, "election.Record).Clear: removed"},
		"a method changes type":        {[]string{"addr string", "addr int"}, "Holds: changed from func(string) bool to func(int) bool"},
		"a constant changes value":     {[]string{"State = 1", "State = 2"}, "election.Held: value changed from 1 to 2"},
		"a type changes its base":      {[]string{"State uint8", "State int8"}, "election.State: changed from uint8 to int8"},
		"a hidden type loses a field":  {[]string{"Text string", ""}, "detail.Text: removed"},
		"an interface gains a method":  {[]string{"Now() int64", "Now() int64; Stop()"}, "Clock.Stop: added"},
		"an interface loses a method":  {[]string{"Now() int64", ""}, "Clock.Now: removed"},
		"a type is no longer an event": {[]string{"func (Tick) isEvent() {}", ""}, "election.Tick: no longer implements"},
		"a generic type loses a field": {[]string{"Items []T", ""}, "Items: removed"},
		"an alias is removed":          {[]string{"Claim = record.Claim", ""}, "election.Claim: removed"},
		"an alias becomes a new type":  {[]string{"State = record.State", "State record.State"}, "election.Held: changed"},
		"another package's result changes": {[]string{
			"election.Record { return election.Record{} }", "election.Tick { return election.Tick{} }",
		}, "daemon.Last: changed"},
	} {
		t.Run(name, func(t *testing.T) {
			current := behindAliases().edited(t, c.edits...).load(t)
			for when, baseline := range baselines {
				got := strings.Join(incompatibleChanges(baseline, current), "\n")
				if c.want == "" && got != "" || !strings.Contains(got, c.want) {
					t.Errorf("against a release from %s: want %q, got %q", when, c.want, got)
				}
			}
		})
	}
}

func TestAMissingPackageFails(t *testing.T) {
	s := inOnePackage()
	released := s.load(t)
	delete(s, "empty")
	if got := incompatibleChanges(released, s.load(t)); len(got) != 1 || got[0] != "package vipd/empty: removed" {
		t.Errorf("got %q", got)
	}
}
