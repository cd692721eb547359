package hold

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"syscall"

	"vipd/election"
	"vipd/internal/problem"
)

// failures remembers what the kernel would not remove or renew, and shows it in status.
type failures struct {
	log              *slog.Logger
	problems         *problem.Board
	removal, renewal Failure
}

// removed takes the result of a try to remove a set.
func (f *failures) removed(set []election.Binding, failed Failure) {
	if news := without(failed.Set, f.removal.Set); len(news) > 0 {
		f.log.Error("cannot remove; trying again", "addresses", describe(news), "error", failed.Cause)
	}
	f.removal.Set, f.renewal.Set = without(f.removal.Set, set), without(f.renewal.Set, set)
	f.removal.Join(failed)
	f.show()
}

// forgetRemovals follows an order to add a set again.
func (f *failures) forgetRemovals(set []election.Binding) {
	f.removal.Set = without(f.removal.Set, set)
	f.show()
}

// renewed takes the result of a whole round.
func (f *failures) renewed(failed Failure) {
	if news := without(failed.Set, f.renewal.Set); len(news) > 0 {
		f.log.Warn("cannot renew; trying again", "addresses", describe(news), "error", failed.Cause)
	}
	f.renewal = failed
	f.show()
}

func (f *failures) show() {
	f.problems.Set(problem.RemovalFailed, f.removal.asError("remove"))
	f.problems.Set(problem.RenewalFailed, f.renewal.asError("renew"))
}

func (f *Failure) asError(verb string) error {
	if len(f.Set) == 0 {
		return nil
	}
	return fmt.Errorf("cannot %s %s: %w", verb, describe(f.Set), brief(f.Cause))
}

func describe(set []election.Binding) string { return election.NewSet(Addrs(set)...).String() }

// brief is the kernel's own word, if err has one. The text may go to every member, in
// this host's record.
func brief(err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return err
}

// without returns the bindings of set that are not in out. It changes neither.
func without(set, out []election.Binding) []election.Binding {
	if len(set) == 0 || len(out) == 0 {
		return set
	}
	isOut := make(map[election.Binding]bool, len(out))
	for _, b := range out {
		isOut[b] = true
	}
	return slices.DeleteFunc(slices.Clone(set), func(b election.Binding) bool { return isOut[b] })
}
