package daemon

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/netip"
	"os"
	"time"

	"vipd/election"
)

// A voter's ledger passes to the next process in a file beside the socket. Without it, that process
// waits before it votes, so every doubt about the file is settled by not using it.

const (
	ledgerSuffix = ".ledger"
	ledgerFormat = 1
	bootIDPath   = "/proc/sys/kernel/random/boot_id"
)

type ledgerFile struct {
	Format   int            `json:"format"`
	Boot     string         `json:"boot"`
	Name     string         `json:"name"`
	Host     netip.AddrPort `json:"host"`
	Wait     time.Duration  `json:"wait_ns"`
	Promises []promiseEntry `json:"promises"`
}

type promiseEntry struct {
	To    netip.AddrPort `json:"to"`
	Addrs []netip.Addr   `json:"addresses"`
	For   time.Duration  `json:"for_ns"`
}

// bootID is "" if the kernel does not say.
func bootID() string {
	id, _ := os.ReadFile(bootIDPath)
	return string(bytes.TrimSpace(id))
}

// writeLedger need not be atomic: a part of the file does not parse.
func writeLedger(path string, ledger election.Ledger) error {
	file := ledgerFile{Format: ledgerFormat, Boot: bootID(), Name: ledger.Name, Host: ledger.Host, Wait: ledger.Wait}
	for _, p := range ledger.Promises {
		file.Promises = append(file.Promises, promiseEntry(p))
	}
	text, err := json.Marshal(file)
	if err != nil {
		return err
	}
	return os.WriteFile(path, text, 0o600)
}

// takeLedger deletes the file, which will lack the promises that this process makes. It returns nil if there is none to trust.
func takeLedger(path string) *election.Ledger {
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if os.Remove(path) != nil {
		_ = os.Truncate(path, 0) // so that no later process uses it
		return nil
	}
	var file ledgerFile
	if err != nil || json.Unmarshal(text, &file) != nil {
		return nil
	}
	if file.Format != ledgerFormat || file.Boot == "" || file.Boot != bootID() {
		return nil
	}
	ledger := election.Ledger{Name: file.Name, Host: file.Host, Wait: file.Wait}
	for _, p := range file.Promises {
		ledger.Promises = append(ledger.Promises, election.Promise(p))
	}
	return &ledger
}

// leaveLedger hands the ledger to the next process. No session may follow it.
func (d *daemon) leaveLedger() {
	ledger := d.ledger
	if d.ledger = nil; ledger == nil || len(d.inputs.cfg.Load().Cluster.Voters) == 0 {
		return
	}
	if err := writeLedger(d.opts.Socket+ledgerSuffix, *ledger); err != nil {
		d.log.Warn("cannot note this host's votes, so the next process will wait before it votes", "error", err)
	}
}
