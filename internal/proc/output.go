package proc

import (
	"context"
	"io"
	"os"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"golang.org/x/sys/unix"
)

const (
	// keptOutput is how much of the end of the output is kept, in bytes. The
	// end is where a program says what went wrong.
	keptOutput = 160
	// pipeSize is the most that an ordinary pipe holds.
	pipeSize = 64 << 10
)

// output keeps the end of what a command writes.
type output struct {
	pipe *os.File
	done chan struct{}
	buf  [4096]byte
	tail []byte
	cut  bool
}

func collect(pipe *os.File) *output {
	o := &output{pipe: pipe, done: make(chan struct{})}
	go func() {
		defer close(o.done)
		for {
			n, err := pipe.Read(o.buf[:])
			o.keep(o.buf[:n])
			if err != nil {
				return
			}
		}
	}()
	return o
}

func (o *output) keep(p []byte) {
	o.tail = append(o.tail, p...)
	if extra := len(o.tail) - keptOutput; extra > 0 {
		o.tail = o.tail[:copy(o.tail, o.tail[extra:])]
		o.cut = true
	}
}

// finish returns the kept output as one line. It takes what the pipe holds now
// and does not wait for its end, because a child may keep it open for ever.
func (o *output) finish() string {
	// Deadlines and raw reads fail only on a closed file, and this one is open.
	_ = o.pipe.SetReadDeadline(time.Now())
	<-o.done
	_ = o.pipe.SetReadDeadline(time.Time{})
	if raw, err := o.pipe.SyscallConn(); err == nil {
		_ = raw.Read(func(fd uintptr) bool {
			for range pipeSize / len(o.buf) {
				n, _ := unix.Read(int(fd), o.buf[:])
				if n <= 0 {
					break
				}
				o.keep(o.buf[:n])
			}
			return true
		})
	}
	text := Line(string(o.tail), keptOutput)
	if o.cut && text != "" {
		return "..." + text
	}
	return text
}

// discard empties the pipe until its last writer or ctx ends, then closes it.
func discard(ctx context.Context, pipe *os.File) {
	stop := context.AfterFunc(ctx, func() { pipe.Close() })
	go func() {
		_, _ = io.Copy(io.Discard, pipe) // ends with an error when ctx closes the pipe
		stop()
		pipe.Close()
	}()
}

// Line makes outside text safe for a log or a terminal: one line of printable
// UTF-8, of at most limit bytes.
func Line(text string, limit int) string {
	text = strings.Map(func(r rune) rune {
		if r == utf8.RuneError || !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
	text = strings.Join(strings.Fields(text), " ")
	if len(text) > limit {
		text = strings.ToValidUTF8(text[:limit-len("...")], "") + "..."
	}
	return text
}
