package console

import (
	"embed"
	"fmt"
	"html/template"
	"io/fs"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/dustin/go-humanize"

	"tunneld/internal/base/web"
)

//go:embed templates
var templateFiles embed.FS

// templates are parsed at the first visit, so that a daemon without one pays nothing.
var templates = sync.OnceValue(func() map[string]*template.Template {
	layout := template.Must(template.New("layout.html").Funcs(template.FuncMap{
		"join":     strings.Join,
		"prose":    prose,
		"ago":      humanize.Time,
		"stamp":    stamp,
		"span":     span,
		"bytes":    humanize.Bytes,
		"number":   func(n int) string { return humanize.Comma(int64(n)) },
		"list":     func(items ...string) []string { return items },
		"link":     func(page string, pairs ...string) template.URL { return link(page, nil, pairs...) },
		"act":      func(id string, pairs ...string) template.URL { return link("act", url.Values{"do": {id}}, pairs...) },
		"qr":       web.QR,
		"download": web.Download,
	}).ParseFS(templateFiles, "templates/layout.html"))
	files, _ := fs.Glob(templateFiles, "templates/*.html")
	pages := map[string]*template.Template{}
	for _, file := range files {
		pages[strings.TrimSuffix(path.Base(file), ".html")] = template.Must(template.Must(layout.Clone()).ParseFS(templateFiles, file))
	}
	return pages
})

// link adds names and values to a query. An empty value takes its name away.
func link(page string, query url.Values, pairs ...string) template.URL {
	merged := url.Values{}
	maps.Copy(merged, query)
	for pair := range slices.Chunk(pairs, 2) {
		merged.Set(pair[0], pair[1])
	}
	maps.DeleteFunc(merged, func(_ string, values []string) bool { return values[0] == "" })
	return template.URL((&url.URL{Path: page, RawQuery: merged.Encode()}).String()) //nolint:gosec // The page is ours, and the rest is escaped.
}

// A phrase is a part of a message: words, or what stood between backquotes.
type phrase struct {
	Text string
	Code bool
}

func prose(message string) (phrases []phrase) {
	for i, text := range strings.Split(message, "`") {
		phrases = append(phrases, phrase{text, i%2 == 1})
	}
	return phrases
}

// span writes a length of time as a command takes it.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch {
	case d%day == 0:
		return fmt.Sprint(int(d/day), "d")
	case d%time.Hour == 0:
		return fmt.Sprint(int(d/time.Hour), "h")
	}
	return d.String()
}
