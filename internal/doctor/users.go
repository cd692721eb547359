package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"vipd/internal/config"
	"vipd/internal/proc"
)

// lookupTimeout is how long a directory of users may take to answer.
const lookupTimeout = 5 * time.Second

// checkUsers finds an unknown user before a failover needs it for a hook.
func (e *exam) checkUsers(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	for _, g := range e.ownGroups() {
		for _, u := range usersOf(g) {
			if err := proc.CheckUser(ctx, u); err != nil {
				e.add(Broken, BadFile, fmt.Sprintf("Commands of group %s %v.", g.Name, err),
					"Create the user or group on this host, or correct the key user.")
			}
		}
	}
}

// usersOf lists the users that a group's hooks and checks name.
func usersOf(g config.Group) []config.User {
	users := []config.User{g.User}
	for _, c := range g.Checks {
		users = append(users, c.User)
	}
	for _, p := range g.Ports {
		if p.Check != nil {
			users = append(users, p.Check.User)
		}
	}
	return slices.DeleteFunc(users, func(u config.User) bool { return u == config.User{} })
}
