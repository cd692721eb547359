package config

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// These keep a route well within a BGP message, which has 4,096 bytes.
const (
	maxCommunities = 128
	maxPrepend     = 32
)

// RouteAttributes are what vipd-bgp sends with a group's routes.
type RouteAttributes struct {
	Communities      []uint32    // RFC 1997
	LargeCommunities [][3]uint32 // RFC 8092
	LocalPref        *uint32     // nil is the usual one
	Prepend          int         // further copies of this host's AS number
}

// wellKnown are the communities that have names. The first name of each is the one to show.
var wellKnown = []struct {
	name   string
	number uint32
}{
	{"no-export", 0xFFFFFF01}, {"no-advertise", 0xFFFFFF02}, // RFC 1997
	{"no-export-subconfed", 0xFFFFFF03}, {"local-as", 0xFFFFFF03},
	{"no-peer", 0xFFFFFF04},           // RFC 3765
	{"blackhole", 0xFFFF029A},         // RFC 7999
	{"graceful-shutdown", 0xFFFF0000}, // RFC 8326
}

func (r *report) routeAttributes(v *value) RouteAttributes {
	if isWord(v, "true", "yes", "on") {
		r.fail(v, "to advertise the group by BGP, write routed: true", "needs a map of keys, not a single value")
		return RouteAttributes{}
	}
	f := r.fields(v, attributesShape)
	a := RouteAttributes{Prepend: r.integer(f.get("prepend"), 0, 0, maxPrepend)}
	if text, ok := r.text(f.get("local_pref")); ok {
		n, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			r.fail(f.get("local_pref"), "", "%s is not a whole number from 0 to 4294967295", quote(text))
		}
		a.LocalPref = new(uint32(n))
	}
	communities := f.get("communities")
	if len(communities.entries()) > maxCommunities {
		r.fail(communities, "", "has more than %d entries", maxCommunities)
		return a
	}
	for _, item := range communities.entries() {
		r.addCommunity(&a, item)
	}
	return a
}

func (r *report) addCommunity(a *RouteAttributes, v *value) {
	if v.kind == mapKind {
		r.fail(v, "write it like 65000:100, with no space after the colon", "YAML reads this community as a key and a value")
		return
	}
	text, ok := r.text(v)
	if !ok {
		return
	}
	plain, isPlain := parseCommunity(text)
	large, isLarge := parseLargeCommunity(text)
	switch {
	case isPlain && slices.Contains(a.Communities, plain), isLarge && slices.Contains(a.LargeCommunities, large):
		r.warn(v, "%s is listed twice", text)
	case isPlain:
		a.Communities = append(a.Communities, plain)
	case isLarge:
		a.LargeCommunities = append(a.LargeCommunities, large)
	default:
		r.fail(v, communityHint(text), "%s is not a community", quote(text))
	}
}

func communityHint(text string) string {
	var names []string
	for _, known := range wellKnown {
		names = append(names, known.name)
	}
	switch near := nearest(strings.ToLower(text), names); {
	case near != "":
		return "did you mean " + near + "?"
	case bareNumber.MatchString(text):
		return `write it like "65000:100"; without the quotes, a tool such as Ansible may turn it into one number`
	case strings.ContainsAny(text, ",; "):
		return hintList
	case strings.Count(text, ":") == 1:
		return "each half is from 0 to 65535; for a longer AS number use a large community, such as 4200000001:0:100"
	}
	return "write it like 65000:100 or 65000:1:100, or use " + joinWords(names, "or")
}

func parseCommunity(text string) (uint32, bool) {
	for _, known := range wellKnown {
		if strings.EqualFold(dropSeparators.Replace(text), dropSeparators.Replace(known.name)) {
			return known.number, true
		}
	}
	high, low, _ := strings.Cut(text, ":")
	return joinHalves(high, low)
}

// parseLargeCommunity also takes MetalLB's spelling, large:a:b:c.
func parseLargeCommunity(text string) (large [3]uint32, ok bool) {
	parts := strings.Split(strings.TrimPrefix(strings.ToLower(text), "large:"), ":")
	if len(parts) != len(large) {
		return large, false
	}
	for i, part := range parts {
		n, err := strconv.ParseUint(part, 10, 32)
		if err != nil {
			return large, false
		}
		large[i] = uint32(n)
	}
	return large, true
}

// CommunityNames writes the communities of both kinds as the file does.
func (a RouteAttributes) CommunityNames() (names []string) {
	for _, c := range a.Communities {
		names = append(names, communityName(c))
	}
	for _, c := range a.LargeCommunities {
		names = append(names, fmt.Sprintf("%d:%d:%d", c[0], c[1], c[2]))
	}
	return names
}

func communityName(c uint32) string {
	for _, known := range wellKnown {
		if known.number == c {
			return known.name
		}
	}
	return fmt.Sprintf("%d:%d", c>>16, c&0xFFFF)
}
