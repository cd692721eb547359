package lab

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"sync"
	"time"
)

// T is the part of testing.TB that a lab needs. Programs get one from Run.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
	Failed() bool
	Cleanup(func())
}

// Patience is how long a wait lasts before it fails. It is loose enough for a
// busy machine; a test of a time limit uses Within. Change it before Main only.
var Patience = 30 * time.Second

const pollEvery = 20 * time.Millisecond

// Eventually waits until ok returns true. what ends the sentence "waited for".
func Eventually(t T, what string, ok func() bool) {
	t.Helper()
	Within(t, Patience, what, ok)
}

// Within is Eventually with a limit of the caller's choice.
func Within(t T, limit time.Duration, what string, ok func() bool) {
	t.Helper()
	if !poll(limit, pollEvery, ok) {
		t.Fatalf("waited %v for %s", limit, what)
	}
}

// Consistently fails as soon as ok returns false within the given time.
func Consistently(t T, period time.Duration, what string, ok func() bool) {
	t.Helper()
	start := time.Now()
	if poll(period, pollEvery, func() bool { return !ok() }) {
		t.Fatalf("after %v it was no longer true that %s", time.Since(start).Round(time.Millisecond), what)
	}
}

// poll asks once more after the limit, so that its own stall is no time-out.
func poll(limit, every time.Duration, ok func() bool) bool {
	deadline := time.Now().Add(limit)
	for {
		late := time.Now().After(deadline)
		if ok() {
			return true
		}
		if late {
			return false
		}
		time.Sleep(every)
	}
}

// Run gives a program what a test gets from the testing package. It calls
// story, then the clean-ups, and returns the failures. Logf goes to stderr.
func Run(story func(T)) error {
	var p program
	call := func(fn func()) {
		var done sync.WaitGroup
		done.Go(fn) // Fatalf ends the goroutine
		done.Wait()
	}
	call(func() { story(&p) })
	for _, cleanup := range slices.Backward(p.cleanups) {
		call(cleanup)
	}
	return p.err
}

type program struct {
	mu       sync.Mutex
	err      error
	cleanups []func()
}

func (*program) Helper() {}

func (*program) Logf(format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
}

func (p *program) Errorf(format string, args ...any) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.err = errors.Join(p.err, fmt.Errorf(format, args...))
}

func (p *program) Fatalf(format string, args ...any) {
	p.Errorf(format, args...)
	runtime.Goexit()
}

func (p *program) Failed() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.err != nil
}

func (p *program) Cleanup(fn func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.cleanups = append(p.cleanups, fn)
}
