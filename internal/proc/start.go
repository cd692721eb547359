package proc

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"vipd/internal/config"
	"vipd/internal/priority"
)

// start starts the command as its user. All that it prints goes to output.
func (c Command) start(ctx context.Context, output *os.File) (*exec.Cmd, error) {
	cmd := exec.Command(c.Argv[0], c.Argv[1:]...)
	cmd.Env = append(slices.DeleteFunc(os.Environ(), meantForDaemon), c.Env...)
	cmd.Stdout, cmd.Stderr = output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if len(c.Input) > 0 {
		input, err := memoryFile(c.Input)
		if err != nil {
			return nil, startError(c.Argv[0], err)
		}
		defer input.Close()
		cmd.Stdin = input
	}
	launch := cmd.Start
	if c.User != (config.User{}) {
		a, err := findAccount(ctx, c.User)
		if err != nil {
			return nil, err
		}
		cmd.Env = append(cmd.Env, "HOME="+a.home, "USER="+a.name, "LOGNAME="+a.name)
		// Being who we are needs no capability.
		if int(a.uid) != os.Geteuid() || int(a.gid) != os.Getegid() {
			cmd.SysProcAttr.Credential = &syscall.Credential{Uid: a.uid, Gid: a.gid, Groups: a.groups}
		}
		// A script that writes to /dev/stderr opens the pipe anew, with its own rights.
		if err := output.Chmod(0o622); err != nil {
			return nil, startError(c.Argv[0], err)
		}
		launch = func() error { return startWithoutCapabilities(cmd) }
	}
	switch err := priority.Ordinary(launch); {
	case errors.Is(err, unix.EPERM) && cmd.SysProcAttr.Credential != nil:
		return nil, fmt.Errorf("cannot run as %s: %w; vipd needs CAP_SETUID and CAP_SETGID", c.User, unix.EPERM)
	case err != nil:
		return nil, startError(c.Argv[0], err)
	}
	return cmd, nil
}

// memoryFile takes the place of a pipe, whose writer would wait for a command that does not read.
func memoryFile(content []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("input", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "input")
	if _, err := file.WriteAt(content, 0); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// startWithoutCapabilities passes on no inheritable or ambient capability, which a change
// of user alone may keep. Those belong to a thread, so it needs one that then ends.
func startWithoutCapabilities(cmd *exec.Cmd) error {
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	var sets [2]unix.CapUserData
	if err := unix.Capget(&header, &sets[0]); err != nil {
		return err
	}
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	if err := unix.Capset(&header, &sets[0]); err != nil {
		return err
	}
	return cmd.Start()
}
