package proc

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"sync"
	"time"

	"vipd/internal/config"
	"vipd/internal/priority"
)

// A static binary reads only /etc/passwd and /etc/group. The programs getent and id know
// the rest of NSS too, such as LDAP. A check may run every second, so their answers are kept.
const accountLife = 30 * time.Second

// account is a user, as the host knew it at one time.
type account struct {
	name, home string
	uid, gid   uint32
	groups     []uint32
	foundAt    time.Time
}

var accounts sync.Map // config.User to account

// CheckUser returns why no command can run as u on this host, if none can.
func CheckUser(ctx context.Context, u config.User) error {
	_, err := findAccount(ctx, u)
	return err
}

func findAccount(ctx context.Context, u config.User) (account, error) {
	kept, _ := accounts.Load(u)
	if a, ok := kept.(account); ok && time.Since(a.foundAt) < accountLife {
		return a, nil
	}
	a, err := lookUp(ctx, u)
	if err != nil {
		return account{}, fmt.Errorf("cannot run as %s: %w", u, err)
	}
	a.foundAt = time.Now()
	accounts.Store(u, a)
	return a, nil
}

var errNoUser = errors.New("no such user")

func lookUp(ctx context.Context, u config.User) (account, error) {
	a, err := lookUpUser(ctx, u.Name)
	if uid, isNumber := parseID(u.Name); isNumber && errors.Is(err, errNoUser) {
		if u.Group == "" {
			return a, fmt.Errorf("%w; give a group too, like %d:%[2]d", err, uid)
		}
		a, err = account{name: u.Name, home: "/", uid: uid}, nil
	}
	if err == nil && u.Group != "" {
		a.gid, err = LookUpGroup(ctx, u.Group)
	}
	return a, err
}

func lookUpUser(ctx context.Context, name string) (account, error) {
	inFiles := user.Lookup
	if _, isNumber := parseID(name); isNumber {
		inFiles = user.LookupId
	}
	found, err := inFiles(name)
	if err != nil {
		fields, err := getent(ctx, "passwd", name)
		if err != nil {
			return account{}, err
		}
		if len(fields) < 6 {
			return account{}, errNoUser
		}
		found = &user.User{Username: fields[0], Uid: fields[2], Gid: fields[3], HomeDir: fields[5]}
	}
	uid, goodUID := parseID(found.Uid)
	gid, goodGID := parseID(found.Gid)
	if !goodUID || !goodGID {
		return account{}, errors.New("its entry has no valid ids")
	}
	groups, err := groupsOf(ctx, found)
	return account{name: found.Username, home: found.HomeDir, uid: uid, gid: gid, groups: groups}, err
}

// groupsOf asks id even about a local user, who may be in a directory's groups.
func groupsOf(ctx context.Context, u *user.User) (groups []uint32, err error) {
	out, err := ask(ctx, "id", "-G", "--", u.Username)
	words := strings.Fields(out)
	if err == nil && len(words) == 0 {
		words, err = u.GroupIds()
	}
	for _, word := range words {
		if gid, ok := parseID(word); ok {
			groups = append(groups, gid)
		}
	}
	return groups, err
}

// LookUpGroup returns the id of a group. A number needs no entry.
func LookUpGroup(ctx context.Context, name string) (uint32, error) {
	number := name
	if _, isNumber := parseID(name); !isNumber {
		if g, err := user.LookupGroup(name); err == nil {
			number = g.Gid
		} else if fields, err := getent(ctx, "group", name); err != nil {
			return 0, err
		} else if len(fields) > 2 {
			number = fields[2]
		}
	}
	if gid, ok := parseID(number); ok {
		return gid, nil
	}
	return 0, errors.New("no such group")
}

// getent returns the fields of an entry, or nil if there is none.
func getent(ctx context.Context, database, key string) ([]string, error) {
	out, err := ask(ctx, "getent", database, key)
	line, _, _ := strings.Cut(out, "\n")
	fields := strings.Split(line, ":")
	// getent takes any digits for an id, and wraps one that is too large, perhaps to root's.
	if digits := strings.Trim(key, "0123456789") == ""; len(fields) < 3 || digits && fields[2] != key {
		return nil, err
	}
	return fields, err
}

// ask returns what a program prints. One that is missing, or that fails, knows nothing.
func ask(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.WaitDelay = outputWait
	var out strings.Builder
	cmd.Stdout = &out
	err := priority.Ordinary(cmd.Start)
	if err == nil {
		err = cmd.Wait()
	}
	_, failed := errors.AsType[*exec.ExitError](err)
	switch {
	case err == nil:
		return out.String(), nil
	case ctx.Err() != nil:
		return "", fmt.Errorf("%s: %w", program, context.Cause(ctx))
	case failed || errors.Is(err, exec.ErrNotFound):
		return "", nil
	}
	return "", startError(program, err)
}

// outputWait is how long the children of an ended program may keep its output open.
const outputWait = 100 * time.Millisecond

// parseID refuses the highest number, which tells the kernel to leave an id as it is.
func parseID(text string) (uint32, bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	return uint32(n), err == nil && n != 1<<32-1
}
