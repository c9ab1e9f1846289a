package main

import (
	"io"
	"regexp"
	"strings"
)

// The escapes that draw a frame over the last, without flicker. They change no
// mode, so the terminal needs no restoring however the program ends.
const (
	cursorHome = "\x1b[H"
	eraseLine  = "\x1b[K"
	eraseBelow = "\x1b[J"
	plain      = "\x1b[0m"
)

// minRows of a table are kept, even if that cuts off what follows it.
const minRows = 1

// redraw fills the terminal with what draw prints, given the most rows that fit.
func (p *printer) redraw(draw func(p *printer, rows int)) {
	width, height := p.size()
	width, height = max(width-1, 1), max(height-1, 1) // the last column would wrap, and the last line scroll
	var lines []string
	for rows := height; ; rows = max(rows-(len(lines)-height), minRows) {
		var frame strings.Builder
		draw(&printer{w: &frame, colour: p.colour, commandPrefix: p.commandPrefix, wrap: width}, rows)
		if lines = strings.Split(strings.TrimSuffix(frame.String(), "\n"), "\n"); len(lines) <= height || rows <= minRows {
			break
		}
	}
	var out strings.Builder
	for _, line := range lines[:min(len(lines), height)] {
		out.WriteString(clip(line, width) + eraseLine + "\n")
	}
	_, p.err = io.WriteString(p.w, cursorHome+out.String()+eraseBelow)
}

var escapeOrRune = regexp.MustCompile("\x1b\\[[0-9]*m|.")

// clip cuts a line, which may be painted, to width.
func clip(line string, width int) string {
	painted := false
	for _, at := range escapeOrRune.FindAllStringIndex(line, -1) {
		if token := line[at[0]:at[1]]; token[0] == '\x1b' {
			painted = token != plain
		} else if width--; width < 0 && painted {
			return line[:at[0]] + plain
		} else if width < 0 {
			return line[:at[0]]
		}
	}
	return line
}

// fold breaks text at spaces into lines of at most width. With 0 it is one line.
func fold(text string, width int) (lines []string) {
	for width > 0 && len(text) > width {
		space := strings.LastIndexByte(text[:width+1], ' ')
		if space <= 0 {
			break
		}
		lines, text = append(lines, text[:space]), text[space+1:]
	}
	return append(lines, text)
}
