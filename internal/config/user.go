package config

import "strings"

// User is who runs a command. The zero value is the daemon's own user, which is root.
// The names are looked up when a command runs, so they need not exist yet.
type User struct {
	Name  string // or a number
	Group string // or a number; empty is the user's own group
}

// String returns the setting as the file spells it, or "" for the zero value.
func (u User) String() string {
	if u.Group == "" {
		return u.Name
	}
	return u.Name + ":" + u.Group
}

func (r *report) user(v *value) User {
	const hint = "write it like postgres, or with a group like www-data:adm"
	text, ok := r.text(v)
	name, group, hasGroup := strings.Cut(text, ":")
	if !ok || !r.validName(v, name, userName, hint) || hasGroup && !r.validName(v, group, userName, hint) {
		return User{}
	}
	return User{Name: name, Group: group}
}
