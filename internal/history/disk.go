package history

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"vipd/internal/control"
)

// A shelf is two files: the one that grows, and the one that filled before it. Kinds that can
// come in floods have their own, so that a flapping check cannot push out an operator's command.
type shelf string

const (
	moveShelf   shelf = "moves"
	checkShelf  shelf = "checks"
	memberShelf shelf = "members"
	otherShelf  shelf = "other"
)

var shelves = []shelf{moveShelf, checkShelf, memberShelf, otherShelf}

func (e entry) shelf() shelf {
	switch e.Kind {
	case control.MoveEvent:
		return moveShelf
	case control.CheckEvent:
		return checkShelf
	case control.MemberEvent:
		return memberShelf
	}
	return otherShelf
}

// fileSize is when a file is full.
func (s shelf) fileSize() int {
	if s == moveShelf {
		return 2 << 20
	}
	return 512 << 10
}

// disk is the folder of the history. Each line of a file stands alone, so damage costs only
// the lines that it hits.
type disk struct {
	dir     string
	writing sync.Mutex
	// renaming keeps a reader from missing the file that has just filled.
	renaming sync.RWMutex
}

func newDisk(stateDir string) *disk { return &disk{dir: filepath.Join(stateDir, "history")} }

func (d *disk) growing(s shelf) string { return filepath.Join(d.dir, string(s)+".jsonl") }
func (d *disk) filled(s shelf) string  { return filepath.Join(d.dir, string(s)+".old.jsonl") }

func (d *disk) hasFilled(s shelf) bool {
	_, err := os.Stat(d.filled(s))
	return err == nil
}

// scan visits what can be read of a shelf, oldest first, and returns what was wrong with the rest.
// It does not parse the lines that skip picks. skip may be nil.
func (d *disk) scan(s shelf, skip func(line []byte) bool, visit func(entry)) error {
	d.renaming.RLock()
	defer d.renaming.RUnlock()
	return errors.Join(scanFile(d.filled(s), s, skip, visit), scanFile(d.growing(s), s, skip, visit))
}

func scanFile(path string, s shelf, skip func([]byte) bool, visit func(entry)) error {
	file, err := openRegular(path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	// A file passes its size by one line at most.
	lines, damaged := bufio.NewReader(io.LimitReader(file, 2*int64(s.fileSize()))), 0
	for err == nil {
		var line []byte
		if line, err = lines.ReadBytes('\n'); len(line) == 0 || skip != nil && skip(line) {
			continue
		}
		// After a power cut, a file may have zeros where the last write should be.
		if e, bad := parseEntry(bytes.TrimLeft(line, "\x00")); bad == nil {
			visit(e)
		} else {
			damaged++
		}
	}
	switch {
	case !errors.Is(err, io.EOF):
		return err
	case damaged > 0:
		return fmt.Errorf("%s: damaged lines: %d", path, damaged)
	}
	return nil
}

// openRegular does not wait, as opening a pipe would.
func openRegular(path string, flags int) (*os.File, error) {
	file, err := os.OpenFile(path, flags|unix.O_NONBLOCK, 0o600)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		file.Close()
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	return file, nil
}

// append returns the last cursor that it has stored, and whether a file has filled.
func (d *disk) append(s shelf, entries []entry) (stored uint64, rotated bool, err error) {
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return 0, false, err
	}
	for {
		n, err := fill(d.growing(s), s.fileSize(), entries)
		if n > 0 {
			stored, entries = entries[n-1].Cursor, entries[n:]
		}
		if err != nil || len(entries) == 0 {
			return stored, rotated, err
		}
		if err := d.rotate(s); err != nil {
			return stored, rotated, err
		}
		rotated = true
	}
}

func (d *disk) rotate(s shelf) error {
	d.renaming.Lock()
	defer d.renaming.Unlock()
	return os.Rename(d.growing(s), d.filled(s))
}

// fill adds entries to a file until it is full, and returns how many.
func fill(path string, full int, entries []entry) (n int, err error) {
	file, err := openRegular(path, os.O_RDWR|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	if err != nil {
		return 0, err
	}
	var text bytes.Buffer
	last := []byte{'\n'}
	if _, _ = file.ReadAt(last, size-1); last[0] != '\n' { // an empty file leaves last as it is
		text.WriteByte('\n') // a line that was cut short must not spoil the next
	}
	lines := json.NewEncoder(&text)
	lines.SetEscapeHTML(false)
	for ; n < len(entries) && int(size)+text.Len() < full; n++ {
		_ = lines.Encode(entries[n]) // one that JSON cannot hold, as with a year past 9999, is left out
	}
	if _, err := file.Write(text.Bytes()); err != nil {
		_ = file.Truncate(size) // a full disk may have taken a part
		return 0, err
	}
	return n, file.Sync()
}
