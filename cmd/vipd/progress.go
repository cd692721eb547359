package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"vipd/internal/control"
)

const (
	// An operation that ends this soon shows no progress.
	meterDelay = 200 * time.Millisecond
	// A log gets one line in this time.
	meterLogEvery = 2 * time.Second
)

// meter shows an operation's progress: in place on a terminal, else as sparse lines.
type meter struct {
	w              io.Writer
	inPlace, drawn bool
	began, next    time.Time
}

func newMeter(w io.Writer) *meter {
	m := &meter{w: w, inPlace: redraws(w), began: time.Now()}
	if m.next = m.began.Add(meterLogEvery / 2); m.inPlace {
		m.next = m.began.Add(meterDelay)
	}
	return m
}

func (m *meter) update(u control.Update) {
	p := u.Progress
	if p == nil || time.Now().Before(m.next) {
		return
	}
	text := "Waiting for earlier moves to end"
	if p.Total > 0 {
		text = fmt.Sprintf("Moved %d of %s", p.Done, addressCount(p.Total))
	}
	text += fmt.Sprintf(" (%.0fs)", time.Since(m.began).Seconds())
	if !m.inPlace {
		fmt.Fprintln(m.w, text)
		m.next = time.Now().Add(meterLogEvery)
		return
	}
	const bar = 24
	if width, _ := terminalSize(m.w); p.Total > 0 && width > len(text)+bar+3 {
		text = fmt.Sprintf("[%-*s] %s", bar, strings.Repeat("#", bar*p.Done/p.Total), text)
	}
	fmt.Fprint(m.w, "\r", text, eraseLine)
	m.drawn = true
}

func (m *meter) clear() {
	if m.drawn {
		fmt.Fprint(m.w, "\r", eraseLine)
	}
}
