package daemon

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"vipd/election"
)

var someLedger = election.Ledger{Name: "b", Host: netip.MustParseAddrPort("192.0.2.12:7947"), Wait: time.Second, Promises: []election.Promise{{
	To: netip.MustParseAddrPort("192.0.2.11:7947"), Addrs: []netip.Addr{netip.MustParseAddr("2001:db8::10")}, For: 5 * time.Second,
}}}

func writtenLedger(t *testing.T) (path string) {
	path = filepath.Join(t.TempDir(), "vipd.sock"+ledgerSuffix)
	if err := writeLedger(path, someLedger); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestALedgerIsUsedOnce(t *testing.T) {
	path := writtenLedger(t)
	if got := takeLedger(path); !reflect.DeepEqual(got, &someLedger) {
		t.Errorf("got %+v", got)
	}
	if got := takeLedger(path); got != nil {
		t.Errorf("the second time, got %+v", got)
	}
}

func TestADoubtfulLedgerIsDeletedUnused(t *testing.T) {
	for name, spoil := range map[string]func(string) string{
		"another boot":   func(text string) string { return strings.Replace(text, bootID(), "other", 1) },
		"another format": func(text string) string { return strings.Replace(text, `"format":1`, `"format":2`, 1) },
		"cut short":      func(text string) string { return text[:len(text)-2] },
		"no fields":      func(string) string { return "{}" },
	} {
		path := writtenLedger(t)
		text, _ := os.ReadFile(path)
		if err := os.WriteFile(path, []byte(spoil(string(text))), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := takeLedger(path); got != nil {
			t.Errorf("%s: got %+v", name, got)
		}
		if _, err := os.Stat(path); err == nil {
			t.Errorf("%s: the file is still there", name)
		}
	}
}
