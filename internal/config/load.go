package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// maxBytes limits the file and its drop-ins together.
const maxBytes = 4 << 20

// Load reads the file at path, its drop-ins and any key file. It needs neither
// root nor a network. The error is an *Error, with every problem found.
func Load(path string) (*Config, error) {
	return Source{Path: path}.Load()
}

// LoadSecure is Load for the daemon, which runs the file's commands as root. It
// refuses what others can write, and warns of a key that others can read.
func LoadSecure(path string) (*Config, error) {
	return Source{Path: path}.LoadSecure()
}

// Parse reads one file from memory, and name stands for it in messages. It opens
// no file, so with cluster.key_file the result has no keys.
func Parse(name string, data []byte) (*Config, error) {
	r := &reader{offline: true}
	r.cfg.Files = []File{{Path: name, text: new(string(data))}}
	return r.finish(r.cfg.Files)
}

func (r *reader) load() (*Config, error) {
	path := r.source.Path
	var sources []File
	size := 0
	for _, name := range append([]string{path}, r.dropIns()...) {
		f, err := r.open(name)
		if err != nil {
			r.err.starter = r.err.starter || name == path && errors.Is(err, fs.ErrNotExist)
			r.unreadable(position{file: name}, "the file", err)
			continue
		}
		sources = append(sources, f)
		if size += len(*f.text); size > maxBytes {
			break
		}
	}
	return r.finish(sources)
}

// dropIns lists the folder's *.yaml, in name order.
func (r *reader) dropIns() []string {
	dir := r.source.dropInFolder()
	info, err := os.Stat(dir)
	absent := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || err == nil && !info.IsDir()
	// A folder that was named must exist, or a mistyped name would pass any file.
	if absent && r.source.DropIns == "" {
		return nil
	}
	entries, readErr := os.ReadDir(dir)
	if err != nil || readErr != nil {
		r.unreadable(position{file: dir}, "the drop-in folder", cmp.Or(err, readErr))
		return nil
	}
	r.cfg.Files = append(r.cfg.Files, describe(dir, info))
	var names []string
	for _, entry := range entries {
		name := filepath.Join(dir, entry.Name())
		switch ext := filepath.Ext(name); {
		case strings.HasPrefix(entry.Name(), "."): // editors' and deployers' temporary files
		case ext == ".yaml":
			names = append(names, name)
		case slices.Contains([]string{".yml", ".yaml", ".json", ".conf"}, strings.ToLower(ext)):
			r.warnAt(position{file: name}, "is not read, because a drop-in's name must end in .yaml")
		}
	}
	return names
}

// open reads a file and notes its permissions from the same descriptor, so that
// the file cannot be swapped in between.
func (r *reader) open(path string) (File, error) {
	flags := os.O_RDONLY
	if r.secure {
		flags |= syscall.O_NONBLOCK
	}
	file, err := os.OpenFile(path, flags, 0)
	if err != nil {
		return File{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return File{}, err
	}
	if r.secure && !info.Mode().IsRegular() && !info.IsDir() {
		return File{}, errors.New("not a regular file")
	}
	data, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if err != nil {
		return File{}, err
	}
	f := describe(path, info)
	f.text = new(string(data))
	r.cfg.Files = append(r.cfg.Files, f)
	return f, nil
}

func (r *report) unreadable(at position, what string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	hint := ""
	if errors.Is(err, fs.ErrPermission) {
		hint = "run this as its owner, or with sudo"
	}
	r.err.cause = errors.Join(r.err.cause, err)
	r.add(at, fmt.Sprintf("cannot read %s: %v", what, err), hint)
}

func (r *reader) finish(sources []File) (*Config, error) {
	// If a file is missing from the merge, errors about missing keys would be wrong.
	if root, whole := r.mergeFiles(sources); whole && root == nil {
		r.err.starter = true
		r.add(position{sources[0].Path, 1}, "the file has no settings, only comments", "it needs at least cluster.key and groups")
	} else if whole {
		r.read(root)
	}
	if r.secure {
		r.checkPermissions(r.cfg.Files)
	}
	if err := r.result(); err != nil {
		return nil, err
	}
	cfg := r.cfg
	cfg.Warnings = r.warnings
	return &cfg, nil
}

func (r *reader) mergeFiles(sources []File) (root *value, whole bool) {
	whole = r.failures == 0
	size := 0
	for i, f := range sources {
		data := []byte(*f.text)
		if size += len(data); size > maxBytes {
			r.add(position{file: f.Path}, fmt.Sprintf("the configuration is larger than the limit of %d MiB", maxBytes>>20), "write runs of addresses as ranges")
			return nil, false
		}
		// A file is empty for a moment while it is rewritten, so empty never means "no settings".
		if len(bytes.Trim(data, " \t\r\n\uFEFF")) == 0 {
			hint := "if it is not cut off, delete it or put a comment in it"
			if i == 0 {
				r.err.starter, hint = true, "it needs at least cluster.key and groups"
			}
			r.add(position{f.Path, 1}, "the file is empty", hint)
			whole = false
			continue
		}
		if r.hopeless() || r.values > maxValuesInAll {
			return nil, false
		}
		tree, ok := r.parseTree(f.Path, data)
		if whole = whole && ok; tree != nil {
			r.noteKey(tree)
			root = merge(root, tree)
		}
	}
	return root, whole
}

// CheckCutOff refuses a reload in which a file is the start of its previous text and
// stops in the middle of a line. Such a file can be valid: 192.0.2.10 cut short
// is 192.0.2.1. So is a file with voters that stops before its groups, as that of a witness.
func CheckCutOff(old, next *Config) error {
	var r report
	becomesWitness := len(old.Groups) > 0 && len(next.Groups) == 0 && len(next.Cluster.Voters) > 0
	for _, f := range next.Files {
		i := slices.IndexFunc(old.Files, func(o File) bool { return o.Path == f.Path })
		if i < 0 || f.text == nil || old.Files[i].text == nil {
			continue
		}
		rest, isStart := strings.CutPrefix(*old.Files[i].text, *f.text)
		switch {
		case !isStart || strings.TrimSpace(rest) == "":
		case !strings.HasSuffix(*f.text, "\n"):
			r.add(position{f.Path, strings.Count(*f.text, "\n") + 1}, "the file looks cut off: it is the start of the one in use, and stops within a line",
				"if it is complete, end it with a line break")
		case becomesWitness:
			r.add(position{f.Path, strings.Count(*f.text, "\n")}, "the file looks cut off: it is the start of the one in use, and stops before the groups",
				"if this host is now only a witness, end the file with groups: {}")
		}
	}
	return r.result()
}
