package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"tunneld/internal/feature/files/transfer"
)

const (
	barWidth    = 24
	barInterval = 100 * time.Millisecond
	redraw      = "\r\x1b[K"
)

// A progressBar redraws one line of a terminal. Anywhere else it is silent.
type progressBar struct {
	terminal     *os.File // or nil
	began, drawn time.Time
}

func newProgressBar(p *printer) *progressBar {
	bar := &progressBar{began: time.Now()}
	if f, ok := p.w.(*os.File); ok && term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" {
		bar.terminal = f
	}
	return bar
}

func (b *progressBar) show(t transfer.Totals) {
	if b.terminal != nil && t.Bytes > 0 && time.Since(b.drawn) >= barInterval {
		b.drawn = time.Now()
		fmt.Fprint(b.terminal, redraw, describeProgress(t, time.Since(b.began)))
	}
}

func (b *progressBar) clear() {
	if !b.drawn.IsZero() {
		fmt.Fprint(b.terminal, redraw)
	}
}

func describeProgress(t transfer.Totals, spent time.Duration) string {
	part, rate := float64(t.Done)/float64(t.Bytes), float64(t.Done-t.Resumed)/max(spent, barInterval).Seconds()
	return fmt.Sprintf("[%-*s] %3d%%  %s of %s  %s/s", barWidth, strings.Repeat("=", int(part*barWidth)), int(100*part),
		humanize.IBytes(uint64(t.Done)), humanize.IBytes(uint64(t.Bytes)), humanize.IBytes(uint64(rate)))
}

func describeTotals(t transfer.Totals) string {
	what := count(t.Files, "file")
	if t.Folders > 0 {
		what += " and " + count(t.Folders, "folder")
	} else if t.Files == 1 {
		what = t.Names[0]
	}
	if t.Resumed > 0 {
		return fmt.Sprintf("%s (%s, resumed after %s)", what, humanize.IBytes(uint64(t.Bytes)), humanize.IBytes(uint64(t.Resumed)))
	}
	return fmt.Sprintf("%s (%s)", what, humanize.IBytes(uint64(t.Bytes)))
}
