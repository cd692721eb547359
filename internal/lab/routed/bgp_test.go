//go:build bgp

package routed

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"vipd/internal/lab"
)

// sessions is how many the router has: one for each host and family.
const sessions = 6

// job is one of the manual's recipes.
type job struct {
	name, heading string
	// exporter is the routing daemon that the hosts run. If it is empty, they run vipd-bgp.
	exporter lab.Suite
	keys     []string // added to the recipe's group
}

var (
	masters = job{name: "masters", heading: "Masters in three racks"}
	anycast = job{name: "anycast", heading: "Anycast"}
	ownBIRD = job{name: "own-BIRD", heading: "The host runs BIRD", exporter: lab.BIRD}
	ownFRR  = job{name: "own-FRR", heading: "The host runs FRR", exporter: lab.FRR}
)

func (j job) with(name string, keys ...string) job {
	j.name, j.keys = j.name+"-"+name, keys
	return j
}

func (j job) file(t *testing.T) string {
	return withGroupKeys(t, lab.RoutedRecipe(t, j.heading), j.keys...)
}

// trial is a job, and the kind of router that it meets.
type trial struct {
	job
	router lab.Suite
}

// againstBoth pairs each job with each kind of router.
func againstBoth(jobs ...job) (trials []trial) {
	for _, j := range jobs {
		trials = append(trials, trial{j, lab.BIRD}, trial{j, lab.FRR})
	}
	return trials
}

// each runs a story for every trial, in parallel with other tests. Its site has BGP running, and no vipd yet.
func each(t *testing.T, trials []trial, story func(*bgpSite)) {
	t.Parallel()
	for _, trial := range trials {
		t.Run(trial.name+"/"+string(trial.router), func(t *testing.T) {
			t.Parallel()
			story(newBGPSite(t, trial))
		})
	}
}

// bgpSite is a site with a real router.
type bgpSite struct {
	*site
	trial
	routing  *lab.Routing
	speakers map[*lab.Host]*lab.Process
}

func newBGPSite(t *testing.T, trial trial) *bgpSite {
	s := &bgpSite{site: newSite(t, trial.file(t)), trial: trial, speakers: map[*lab.Host]*lab.Process{}}
	s.routing = s.Router.StartRouting(trial.router, lab.RouterRecipe(t, trial.router))
	for _, h := range s.Hosts {
		if trial.exporter != "" {
			h.StartRouting(trial.exporter, s.HostRecipe(h, trial.exporter)).PutClientOnPath()
		}
	}
	return s
}

func (s *bgpSite) begin() {
	s.t.Helper()
	if s.exporter == "" {
		for _, h := range s.Hosts {
			s.startSpeaker(h)
		}
	}
	s.site.begin()
}

func (s *bgpSite) startSpeaker(h *lab.Host) { s.speakers[h] = h.StartSpeaker() }

// setSessions has the router close both sessions with each host, or allow them again.
func (s *bgpSite) setSessions(allowed bool, hosts ...*lab.Host) {
	s.t.Helper()
	var commands []string
	if s.router == lab.FRR {
		commands = []string{"configure", "router bgp 65000"}
	}
	for _, h := range hosts {
		if s.router == lab.BIRD {
			verb := map[bool]string{false: "disable ", true: "enable "}[allowed]
			commands = append(commands, verb+s.rack(h)+"_4", verb+s.rack(h)+"_6")
		} else {
			verb := map[bool]string{false: "neighbor", true: "no neighbor"}[allowed]
			commands = append(commands, fmt.Sprint(verb, " ", h.Addr4(), " shutdown"), fmt.Sprint(verb, " ", h.Addr6(), " shutdown"))
		}
	}
	s.routing.Command(commands...)
}

// waitNoStaleRoutes waits until the router has routes from the servers, and none from another host, not even a beaten one.
func (s *bgpSite) waitNoStaleRoutes() {
	s.t.Helper()
	for _, h := range s.Hosts {
		for _, addr := range s.addrs {
			s.waitAnnounces(h, addr, slices.Contains(s.servers, h))
		}
	}
}

// waitAnnounces waits until the router has a route to addr from the host, or has none.
func (s *bgpSite) waitAnnounces(h *lab.Host, addr netip.Addr, want bool) {
	s.t.Helper()
	version, peer := "4", h.Addr4()
	if addr.Is6() {
		version, peer = "6", h.Addr6()
	}
	ask := fmt.Sprintf("show route protocol %s_%s", s.rack(h), version)
	if s.router == lab.FRR {
		ask = fmt.Sprintf("show bgp ipv%s neighbors %s routes", version, peer)
	}
	lab.Eventually(s.t, fmt.Sprintf("it to be %t that %s announces %s", want, h, addr), func() bool {
		return strings.Contains(s.routing.Command(ask), addr.String()+"/") == want
	})
}

// rack is how the names of a host's sessions begin in BIRD.
func (s *bgpSite) rack(h *lab.Host) string { return fmt.Sprint("rack", 1+slices.Index(s.Hosts, h)) }

// waitSays waits until a command on the host prints all the words.
func (s *bgpSite) waitSays(h *lab.Host, command []string, words ...string) {
	s.t.Helper()
	s.waitPrints(h, command, fmt.Sprintf("%q", words), func(text string) bool {
		return !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) })
	})
}
