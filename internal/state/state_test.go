package state

import (
	"bytes"
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// sample is what testdata/state-1.json holds. Every later release must read that file.
var sample = State{
	Drained: true, Forced: true,
	Peers: []netip.AddrPort{netip.MustParseAddrPort("192.0.2.12:7947"), netip.MustParseAddrPort("[2001:db8::13]:7000")},
	Last:  []netip.Addr{netip.MustParseAddr("192.0.2.100"), netip.MustParseAddr("2001:db8::100")},
	Hooks: []Hook{{Group: "web", Addresses: []netip.Addr{netip.MustParseAddr("192.0.2.10")}, Reason: "holder-lost"}},
}

// pinnedSample is what testdata/state-1-pinned.json holds.
func pinnedSample() State {
	s := sample
	s.Pinned = []netip.Addr{netip.MustParseAddr("192.0.2.10"), netip.MustParseAddr("2001:db8::10")}
	return s
}

// trialSample is what testdata/state-1-trials.json holds.
func trialSample() State {
	s := pinnedSample()
	s.Hooks = []Hook{{Group: "web", Addresses: sample.Hooks[0].Addresses, Reason: "holder-lost", From: "a", To: "b"}}
	s.Trials = map[string]time.Time{"web": time.Date(2026, 3, 2, 9, 14, 7, 0, time.UTC)}
	return s
}

// forgottenSample is what testdata/state-1-forgotten.json holds.
func forgottenSample() State {
	s := trialSample()
	s.Forgotten = []Tombstone{
		{Host: netip.MustParseAddrPort("192.0.2.14:7947"), Name: "d", Serial: 3},
		{Host: netip.MustParseAddrPort("192.0.2.12:7947"), Serial: 2, Back: true},
	}
	return s
}

// generationSample is what testdata/state-1-generation.json holds.
func generationSample() State {
	s := forgottenSample()
	s.Generation = 41
	return s
}

func content(t testing.TB, path ...string) string {
	t.Helper()
	b, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(b)
}

func folderWith(t *testing.T, text string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, fileName), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func open(t *testing.T, dir string, want State) *File {
	t.Helper()
	f, got, err := Open(dir)
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
	return f
}

func save(t *testing.T, f *File, s State) {
	t.Helper()
	if err := f.Save(s); err != nil {
		t.Fatal(err)
	}
}

func TestSampleIsStillRead(t *testing.T) {
	open(t, folderWith(t, content(t, "testdata/state-1.json")), sample)
}

func TestPinsAreReadWrittenAndCleared(t *testing.T) {
	text := content(t, "testdata/state-1-pinned.json")
	dir := folderWith(t, text)
	f := open(t, dir, pinnedSample())
	if save(t, f, pinnedSample()); content(t, dir, fileName) != text {
		t.Errorf("the file is now %s", content(t, dir, fileName))
	}
	save(t, f, sample)
	open(t, dir, sample)
}

func TestTrialsAndTheHostsOfHooksAreReadAndCleared(t *testing.T) {
	dir := folderWith(t, content(t, "testdata/state-1-trials.json"))
	save(t, open(t, dir, trialSample()), sample)
	open(t, dir, sample)
}

func TestForgottenHostsAreReadAndWritten(t *testing.T) {
	text := content(t, "testdata/state-1-forgotten.json")
	dir := folderWith(t, text)
	if save(t, open(t, dir, forgottenSample()), forgottenSample()); content(t, dir, fileName) != text {
		t.Errorf("the file is now %s", content(t, dir, fileName))
	}
}

func TestTheGenerationIsReadAndWritten(t *testing.T) {
	text := content(t, "testdata/state-1-generation.json")
	dir := folderWith(t, text)
	if save(t, open(t, dir, generationSample()), generationSample()); content(t, dir, fileName) != text {
		t.Errorf("the file is now %s", content(t, dir, fileName))
	}
}

func TestSampleSetsEveryField(t *testing.T) {
	for field, v := range reflect.ValueOf(generationSample()).Fields() {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); v.IsZero() || !slices.Contains(knownKeys, key) {
			t.Errorf("%s is missing from the sample or from knownKeys", field.Name)
		}
	}
}

func TestEncodingHasNotChanged(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not", "yet")
	save(t, open(t, dir, State{}), sample)
	if got, want := content(t, dir, fileName), content(t, "testdata/state-1.json"); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the folder has %v", entries)
	}
}

func TestUnknownFieldsAreIgnoredAndKept(t *testing.T) {
	const later = `{"big":18446744073709551615,"list":[1,"two"]}`
	dir := folderWith(t, strings.Replace(content(t, "testdata/state-1.json"), "{", `{"later":`+later+",", 1))
	save(t, open(t, dir, sample), State{})
	open(t, dir, State{})
	if got := strings.Join(strings.Fields(content(t, dir, fileName)), ""); !strings.Contains(got, `"later":`+later) {
		t.Errorf("the file is now %s", got)
	}
}

func TestLaterFormatIsLeftAlone(t *testing.T) {
	const text = `{"format": 2, "drained": {"until": "noon"}}`
	dir := folderWith(t, text)
	f, s, err := Open(dir)
	if err == nil || !strings.Contains(err.Error(), "later release") || !reflect.DeepEqual(s, State{}) {
		t.Errorf("got %+v, %v", s, err)
	}
	if f.Save(sample) == nil || content(t, dir, fileName) != text {
		t.Error("the file was replaced")
	}
}

var corrupt = []string{
	"", "\x00\x00\x00", "null", "[]", "{}", `{"format": 1, "drained": tr`, `{"format": -1}`, `{"format": 1} {}`,
	`{"format": 1, "drained": true, "peers": ["nowhere"]}`, `{"format": 1, "peers": [""]}`, `{"format": 1, "last": [null]}`,
}

func TestCorruptFileIsSetAside(t *testing.T) {
	for _, text := range append(corrupt, `{"format": 1, "x": "`+strings.Repeat("x", maxSize)+`"}`) {
		dir := folderWith(t, text)
		f, s, err := Open(dir)
		if err == nil || !strings.Contains(err.Error(), "corrupt") || !reflect.DeepEqual(s, State{}) {
			t.Fatalf("%.60q: got %+v, %v", text, s, err)
		}
		save(t, f, sample)
		open(t, dir, sample)
		if content(t, dir, fileName+".corrupt") != text {
			t.Errorf("%.60q was not kept", text)
		}
	}
}

func TestFailedSaveKeepsTheOldState(t *testing.T) {
	dir := folderWith(t, content(t, "testdata/state-1.json"))
	f := open(t, dir, sample)
	if err := os.Symlink("/dev/full", filepath.Join(dir, fileName+".new")); err != nil {
		t.Fatal(err)
	}
	if err := f.Save(State{}); err == nil || !strings.Contains(err.Error(), "no space") {
		t.Errorf("got %v", err)
	}
	open(t, dir, sample)
	save(t, f, State{})
	open(t, dir, State{})
}

// FuzzState checks that what is saved over any readable file is what is read back.
func FuzzState(f *testing.F) {
	for _, text := range append(corrupt, content(f, "testdata/state-1.json"), `{"format": 2}`, `{"format": 1, "laſt": [], "DRAINED": false, "x": [{}]}`) {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		read, fields, err := parse(data)
		if err != nil {
			return
		}
		for _, want := range []State{read, sample} {
			saved, err := (&File{fields: fields}).encode(want)
			if err != nil {
				t.Fatal(err)
			}
			got, kept, err := parse(saved)
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("%+v came back as %+v, %v", want, got, err)
			}
			before, _ := json.Marshal(fields)
			if after, _ := json.Marshal(kept); !bytes.Equal(before, after) {
				t.Fatalf("the unknown fields %s became %s", before, after)
			}
		}
	})
}
