package flows

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"vipd/internal/nlbatch"
)

// Create makes entries for flows that began on another host. It returns those that it could not
// make. That is no error where the kernel has an entry already, with the same ends in either direction.
func Create(list []Flow, life time.Duration) (failed []Flow, err error) {
	return createAfter(list, life)
}

// Replace is Create, after it has deleted the entries in the way. It returns the flows for
// which packets kept making new ones in between.
func Replace(list []Flow, life time.Duration) (failed []Flow, err error) {
	// Mostly only the reply's ends are taken, and each request counts during a failover.
	if failed, err = createAfter(list, life, deletionByReply); err != nil {
		return failed, err
	}
	return createAfter(failed, life, deletion, deletionByReply)
}

// createAfter lets each flow's requests follow each other closely.
func createAfter(list []Flow, life time.Duration, before ...func(Flow) nlbatch.Request) (failed []Flow, err error) {
	steps := len(before) + 1
	requests := make([]nlbatch.Request, 0, steps*len(list))
	for _, f := range list {
		for _, step := range before {
			requests = append(requests, step(f))
		}
		requests = append(requests, creation(f, life))
	}
	results, err := nlbatch.Send(unix.NETLINK_NETFILTER, requests)
	made := make([]nlbatch.Result, 0, len(list))
	for i := steps - 1; i < len(results); i += steps {
		made = append(made, results[i])
	}
	return pick(list, made, err, unix.EEXIST, "make")
}

// Remove deletes the entries that the flows' clients reach, and returns the flows that had none.
func Remove(list []Flow) (missing []Flow, err error) {
	return send(list, unix.ENOENT, "delete", deletion)
}

// Extend sets the time that the flows' entries have left, and returns the flows that have none.
func Extend(list []Flow, life time.Duration) (missing []Flow, err error) {
	return send(list, unix.ENOENT, "extend", func(f Flow) nlbatch.Request { return extension(f, life) })
}

// Loosen has the entries of the TCP flows accept any sequence number. It skips a flow that has none.
func Loosen(list []Flow) error {
	tcp := slices.DeleteFunc(slices.Clone(list), func(f Flow) bool { return f.Protocol != unix.IPPROTO_TCP })
	_, err := send(tcp, unix.ENOENT, "loosen", loosening)
	return err
}

// Lookup returns, for each flow, the entry that a packet from its Client to its Front would meet.
// That entry may face the other way. Where there is none, it is the zero Flow.
func Lookup(list []Flow) ([]Flow, error) {
	results, err := sendAll(list, question)
	if err != nil {
		return nil, fmt.Errorf("read conntrack entries: %w", err)
	}
	found := make([]Flow, len(list))
	for i, r := range results {
		found[i], _ = parse(r.Body)
	}
	return found, nil
}

// Sort tells the flows that the kernel has, with all four ends alike, from the others.
func Sort(list []Flow) (alike, others []Flow, err error) {
	found, err := Lookup(list)
	for i, entry := range found {
		if entry.ends() == list[i].ends() {
			alike = append(alike, list[i])
		} else {
			others = append(others, list[i])
		}
	}
	return alike, others, err
}

func (f Flow) ends() [4]netip.AddrPort {
	return [4]netip.AddrPort{f.Client, f.Front, f.Server, f.ReplyTo}
}

// send makes a request for each flow, and returns the flows whose request failed. The expected
// failure is no error.
func send(list []Flow, expected unix.Errno, verb string, build func(Flow) nlbatch.Request) (failed []Flow, err error) {
	results, err := sendAll(list, build)
	return pick(list, results, err, expected, verb)
}

func pick(list []Flow, results []nlbatch.Result, err error, expected unix.Errno, verb string) (failed []Flow, _ error) {
	if err != nil {
		failed = list
	}
	for i, r := range results {
		if r.Err != nil {
			failed = append(failed, list[i])
		}
		if r.Err != nil && !errors.Is(r.Err, expected) {
			err = r.Err
		}
	}
	if err != nil {
		return failed, fmt.Errorf("%s conntrack entries: %w", verb, err)
	}
	return failed, nil
}

func sendAll(list []Flow, build func(Flow) nlbatch.Request) ([]nlbatch.Result, error) {
	requests := make([]nlbatch.Request, len(list))
	for i, f := range list {
		requests[i] = build(f)
	}
	return nlbatch.Send(unix.NETLINK_NETFILTER, requests)
}
