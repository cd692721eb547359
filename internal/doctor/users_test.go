package doctor

import (
	"testing"

	"vipd/internal/config"
)

func TestEachUnknownUserIsReportedOnce(t *testing.T) {
	ghost := config.User{Name: "ghost"}
	e := &exam{cfg: &config.Config{Groups: []config.Group{{
		Name: "web", User: ghost,
		Checks: []config.Check{{}, {User: ghost}, {User: config.User{Name: "root"}}},
		Ports:  []config.Port{{}, {Check: &config.Check{User: config.User{Name: "root", Group: "ghosts"}}}},
	}}}}
	e.checkUsers(t.Context())
	if f := e.Findings; len(f) != 2 || f[0].Problem != "Commands of group web cannot run as ghost: no such user." ||
		f[1].Problem != "Commands of group web cannot run as root:ghosts: no such group." {
		t.Errorf("got %+v", f)
	}
}
