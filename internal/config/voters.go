package config

import (
	"fmt"
	"maps"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

const (
	maxVoters = 9

	defaultFence  = time.Second
	shortestFence = 200 * time.Millisecond
	longestFence  = 5 * time.Second // the election allows no more
)

const hintVoter = "write each voter as a host's node.name or its gossip address, like [db1, db2, 192.0.2.13]"

// votingKeys are the places in the file that the checks of a quorum point at.
type votingKeys struct {
	list, fence *value
	// absent says that the file has no voters, and that no other problem explains it.
	absent    bool
	entries   map[string]*value // by voter
	addresses int               // of the groups with a quorum that have been read
}

func (r *reader) readVoters(f fields) {
	list := f.get("voters")
	isEmpty := list != nil && list.kind == listKind && len(list.items) == 0
	r.voting = votingKeys{list: list, fence: f.get("fence"), absent: f.lacks("voters") || isEmpty, entries: map[string]*value{}}
	r.cfg.Cluster.Fence = r.duration(f.get("fence"), defaultFence, shortestFence, longestFence)
	if n := len(list.entries()); n > maxVoters {
		r.fail(list, "three or five are enough: a host need not vote to hold an address", "has %d entries, and the limit is %d", n, maxVoters)
		return
	}
	for _, item := range list.entries() {
		voter, ok := r.voter(item)
		if !ok {
			continue
		}
		// Other lists drop a repeat. Here that would change the size of a majority.
		if first := r.voting.entries[voter]; first != nil {
			r.fail(item, "list each host once, since it has one vote", "%s is the same voter as %s (%s)",
				quote(item.text), quote(first.text), first.from(item.position))
			continue
		}
		r.voting.entries[voter] = item
	}
	r.cfg.Cluster.Voters = slices.Sorted(maps.Keys(r.voting.entries))
}

// voter reads one entry, in the spelling that hosts compare.
func (r *report) voter(v *value) (string, bool) {
	if v.kind == listKind && len(v.items) == 1 {
		v = v.items[0] // YAML reads [2001:db8::1] as a list
	}
	text, ok := r.text(v)
	if !ok {
		return "", false
	}
	if isOff(v) {
		r.fail(v, "for no voters, write voters: []", "%s would be taken as a host's name", quote(text))
		return "", false
	}
	voter, hint, err := parseVoter(text)
	if err != nil {
		r.fail(v, hint, "%v", err)
	}
	return voter, err == nil
}

func parseVoter(text string) (voter, hint string, err error) {
	_, port, splitErr := net.SplitHostPort(text)
	switch {
	case strings.ContainsAny(text, ",; |"):
		return "", hintList, fmt.Errorf("%s is not one name or address", quote(text))
	case allDigits.MatchString(text):
		return "", hintVoter, fmt.Errorf("%s is a number, and not a host", quote(text))
	case strings.ContainsAny(text, "*?"):
		return "", "list each voter, so that all hosts count the same majority", fmt.Errorf("%s is a glob", quote(text))
	case splitErr == nil && allDigits.MatchString(port):
		return "", "leave the port out", fmt.Errorf("%s has a port", quote(text))
	case isSubnet(text):
		return "", "give one host's address, with nothing after it", fmt.Errorf("%s is a subnet", quote(text))
	case nearAddress.MatchString(text):
		return parseVoterAddress(text)
	}
	return strings.ToLower(text), hintVoter, hostName.check(text)
}

func isSubnet(text string) bool {
	_, err := netip.ParsePrefix(text)
	return err == nil
}

func parseVoterAddress(text string) (voter, hint string, err error) {
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	addr, err := parseAddr(text)
	if err == nil && !canGossip(addr) {
		err = fmt.Errorf("%s is %s", addr, unusable(addr))
	}
	return addr.String(), hintVoter, err
}
