package sim

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
)

// A scenario's text form, here with every option:
//
//	seed 1 hosts 3 addresses 4 mode spread failover 300ms lease 2s gateway true preempt false second odd rate 50 release true wiring bridge talks true pool true checks true macs true
//	2s cut 1s 0 0 link 2
//	4s move-address 1s 0 2 address 3

const (
	clusterLine = "seed %d hosts %d addresses %d mode %s failover %s lease %s gateway %t preempt %t"
	faultWords  = 5
)

func (s scenario) String() string {
	text := fmt.Sprintf(clusterLine, s.seed, s.hosts, s.addresses, s.mode, s.failover, s.lease, s.gateway, s.preempt)
	text += option("second", s.second) + option("rate", s.rate) + option("release", s.release)
	text += option("wiring", s.wiring) + option("talks", s.talks) + option("pool", s.pool) + option("checks", s.checks) + option("macs", s.macs)
	text += option("ports", s.ports) + option("primary", s.primary) + option("routed", s.routed)
	text += option("voters", s.voters) + option("fence", s.fence) + "\n"
	for _, f := range s.faults {
		text += fmt.Sprintf("%s %s %s %d %d", f.at, f.kind, f.lasts, f.a, f.b)
		text += option("link", f.link) + option("address", f.address) + "\n"
	}
	return text
}

// option is empty for the default value.
func option[T comparable](name string, value T) string {
	var off T
	if value == off {
		return ""
	}
	return fmt.Sprintf(" %s %v", name, value)
}

func parse(text string) (s scenario, err error) {
	for line := range strings.Lines(text) {
		switch {
		case strings.HasPrefix(line, "#") || strings.TrimSpace(line) == "":
		case strings.HasPrefix(line, "seed"):
			err = s.parseCluster(line)
		default:
			err = s.parseFault(line)
		}
		if err != nil {
			return s, fmt.Errorf("read %q: %w", line, err)
		}
	}
	return s, nil
}

func (s *scenario) parseCluster(line string) error {
	var failover, lease string
	fence := "0s"
	if _, err := fmt.Sscanf(line, clusterLine, &s.seed, &s.hosts, &s.addresses, &s.mode, &failover, &lease, &s.gateway, &s.preempt); err != nil {
		return err
	}
	options := strings.Fields(line)[len(strings.Fields(clusterLine)):]
	err := parseOptions(options, map[string]any{
		"second": &s.second, "rate": &s.rate, "release": &s.release, "wiring": &s.wiring,
		"talks": &s.talks, "pool": &s.pool, "checks": &s.checks, "macs": &s.macs, "ports": &s.ports, "primary": &s.primary,
		"routed": &s.routed, "voters": &s.voters, "fence": &fence,
	})
	if s.wiring != plain && !slices.Contains(wirings, s.wiring) {
		return fmt.Errorf("wiring must be one of %v", wirings)
	}
	if s.second != oneLink && !slices.Contains(secondLinks, s.second) {
		return fmt.Errorf("second must be one of %v", secondLinks)
	}
	return errors.Join(err, parseDuration(failover, &s.failover), parseDuration(lease, &s.lease), parseDuration(fence, &s.fence))
}

func (s *scenario) parseFault(line string) error {
	var f fault
	var at, lasts string
	if _, err := fmt.Sscan(line, &at, &f.kind, &lasts, &f.a, &f.b); err != nil {
		return err
	}
	options := map[string]any{}
	switch {
	case slices.Contains(wireKinds, f.kind) || slices.Contains(ordinaryKinds, f.kind):
		options["link"] = &f.link
	case f.kind == "move-address":
		options["address"] = &f.address
	case !slices.Contains(slices.Concat(kinds, moveKinds, kernelKinds, transportKinds, checkKinds, echoKinds, quorumKinds, []string{"pods", noSession}), f.kind):
		return errors.New("no such fault")
	}
	err := errors.Join(parseOptions(strings.Fields(line)[faultWords:], options), parseDuration(at, &f.at), parseDuration(lasts, &f.lasts))
	if f.link < 0 || f.link > s.segmentCount() {
		return errors.New("no such link")
	}
	s.faults = append(s.faults, f)
	return err
}

func parseDuration(text string, d *time.Duration) (err error) {
	*d, err = time.ParseDuration(text)
	return err
}

func parseOptions(words []string, options map[string]any) error {
	for pair := range slices.Chunk(words, 2) {
		value, known := options[pair[0]]
		if !known || len(pair) < 2 {
			return fmt.Errorf("%s is no option here, or has no value", pair[0])
		}
		if _, err := fmt.Sscan(pair[1], value); err != nil {
			return fmt.Errorf("%s: %w", pair[0], err)
		}
	}
	return nil
}

func TestAMistypedOptionIsRefused(t *testing.T) {
	cluster := "seed 1 hosts 2 addresses 1 mode spread" + strings.TrimSpace(usual)
	for _, rest := range []string{" rat 5", " rate", " rate x", " second all", " wiring mesh", "\n1s cut 1s 0 0 link 2", "\n1s crash 1s 0 0 link 1"} {
		if _, err := parse(cluster + rest); err == nil {
			t.Errorf("%q was accepted", rest)
		}
	}
}
