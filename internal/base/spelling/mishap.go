package spelling

import "strings"

// Mishap names what pasting or saving has done to a line of TOML that does not parse, or returns "".
func Mishap(line string) string {
	switch {
	case strings.ContainsAny(line, "“”„‘’«»"):
		return `this line has curly quotes, as a word processor makes them; use straight ones (")`
	case strings.ContainsRune(line, '\u00a0'):
		return "this line has a no-break space, as text from a web page may; use a plain space"
	case strings.HasPrefix(strings.TrimSpace(line), "```"):
		return "this line is a Markdown code fence; remove it, and the one that closes it"
	case strings.Contains(strings.TrimRight(line, "\r"), "\r"):
		return "lines here end in a bare carriage return; save the file with LF or CRLF line endings"
	case strings.ContainsAny(line, "\x00\ufffd"):
		return `this line is not UTF-8 text; save the file as UTF-8, with straight quotes (")`
	case strings.Contains(line, `:\`) && strings.Contains(line, `"`):
		return `a backslash has a meaning between double quotes; put a path between single ones: 'C:\folder\file'`
	}
	return ""
}
