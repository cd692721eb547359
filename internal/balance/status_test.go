package balance

import (
	"errors"
	"slices"
	"testing"

	"vipd/internal/config"
	"vipd/internal/problem"
)

func TestProblemsNameTheFirstFewPortsThatRefuse(t *testing.T) {
	now := applied{err: errors.New("no such module")}
	for port := range uint16(7) {
		now.plan.ports = append(now.plan.ports, Port{Group: "web", Port: 80 + port, Protocol: config.TCP, Role: Serving})
	}
	got := now.allProblems()
	want := []problem.Problem{
		{Kind: problem.ForwardingFailed, Text: "Ports are not forwarded as configured: no such module."},
		{Kind: problem.NoLiveBackend, Subject: "web/80/tcp", Text: "Port 80/tcp of group web has no live backend, so its clients are refused."},
		{Kind: problem.NoLiveBackend, Text: "2 more ports have no live backend."},
	}
	if len(got) != 7 || !slices.Equal([]problem.Problem{got[0], got[1], got[6]}, want) {
		t.Errorf("got %v", got)
	}
}
