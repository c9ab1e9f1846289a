package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/term"
)

// A printer is the way to stdout or stderr. Names, reasons and errors can come
// from peers and servers, so nothing that it prints can steer a terminal.
type printer struct {
	w      io.Writer
	colour bool
	commandPrefix
	size func() (width, height int) // nil unless w is a terminal that can be drawn on
	wrap int                        // the width of paragraphs; 0 for any
	err  error                      // the first failed write
}

// A colour is an SGR parameter.
type colour string

const (
	uncoloured colour = ""
	faint      colour = "2"
	red        colour = "31"
	green      colour = "32"
	yellow     colour = "33"
)

// A cell is one field of a table.
type cell struct {
	text   string
	colour colour
}

func newPrinter(f *os.File) *printer {
	if !term.IsTerminal(int(f.Fd())) || os.Getenv("TERM") == "dumb" {
		return &printer{w: f}
	}
	return &printer{w: f, colour: os.Getenv("NO_COLOR") == "", size: func() (int, int) {
		width, height, _ := term.GetSize(int(f.Fd()))
		return cmp.Or(width, 80), cmp.Or(height, 24) // a serial line has no size
	}}
}

// harmless turns white space into spaces, and spells out what has no glyph.
func harmless(text string) string {
	var b strings.Builder
	for _, r := range text {
		switch {
		case unicode.IsSpace(r):
			b.WriteByte(' ')
		case unicode.IsGraphic(r):
			b.WriteRune(r)
		default:
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

func (p *printer) write(line string) {
	if p.err == nil {
		_, p.err = io.WriteString(p.w, line+"\n")
	}
}

// line prints exactly one line.
func (p *printer) line(format string, args ...any) {
	p.write(harmless(p.advise(fmt.Sprintf(format, args...))))
}

// paragraph prints an empty line and then the lines, if there are any.
func (p *printer) paragraph(lines ...string) {
	if len(lines) > 0 {
		p.write("")
	}
	for _, line := range lines {
		for _, part := range fold(harmless(p.advise(line)), p.wrap) {
			p.write(part)
		}
	}
}

// table prints aligned columns. Rows may be short. (text/tabwriter would count
// the colours' escapes as width.)
func (p *printer) table(headings []string, rows [][]cell) {
	head := make([]cell, len(headings))
	for i, heading := range headings {
		head[i] = cell{heading, faint}
	}
	rows = append([][]cell{head}, rows...)
	widths := make([]int, len(headings))
	for _, row := range rows {
		for i, c := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(harmless(p.advise(c.text))))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, c := range row {
			text := harmless(p.advise(c.text))
			line.WriteString(p.paint(text, c.colour) + strings.Repeat(" ", widths[i]-utf8.RuneCountInString(text)+2))
		}
		p.write(strings.TrimRight(line.String(), " "))
	}
}

func (p *printer) paint(text string, c colour) string {
	if !p.colour || c == uncoloured {
		return text
	}
	return "\x1b[" + string(c) + "m" + text + plain
}

// json prints one document.
func (p *printer) json(v any) error { return p.encoded(json.MarshalIndent(v, "", "  ")) }

// jsonLine prints one document on one line.
func (p *printer) jsonLine(v any) error { return p.encoded(json.Marshal(v)) }

// encoded escapes the controls that encoding/json lets through.
func (p *printer) encoded(data []byte, err error) error {
	if err != nil {
		return err
	}
	var b strings.Builder
	for _, r := range string(data) {
		if r == '\n' || unicode.IsGraphic(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	p.write(b.String())
	return p.err
}
