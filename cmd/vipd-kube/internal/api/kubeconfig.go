package api

import (
	"errors"
	"os"
	"syscall"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
)

// readKubeconfig does not use the usual loader, which would fall back to other files and to localhost.
func readKubeconfig(path string) (*rest.Config, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	owner := int(info.Sys().(*syscall.Stat_t).Uid)
	switch {
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Mode()&0o022 != 0 || owner != 0 && owner != os.Geteuid():
		return nil, errors.New("others can write it, and it can name a program to run. Give it the owner root and the mode 0600")
	}
	file, err := clientcmd.LoadFromFile(path)
	if err != nil {
		return nil, err
	}
	if err := clientcmd.ResolveLocalPaths(file); err != nil {
		return nil, err
	}
	cfg, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("it is empty, or its current-context names no server")
	}
	return cfg, err
}
