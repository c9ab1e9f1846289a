// Package web has what every page that tunneld serves shares: its look, its headers and its limits.
package web

import (
	"bytes"
	"embed"
	"encoding/base64"
	"html/template"
	"image"
	"image/draw"
	"image/png"
	"log/slog"
	"net/http"
	"time"

	"github.com/boombuler/barcode/qr"
)

//go:embed style.css icon.svg
var look embed.FS

// Look serves /style.css and /icon.svg.
var Look = http.FileServerFS(look)

// contentPolicy lets a page use only its own server's files, and no page frame it.
const contentPolicy = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self' data:; connect-src 'self'; " +
	"base-uri 'none'; frame-ancestors 'none'; form-action 'self'"

// Guard refuses a change that another site's page asks for, and a request for a host
// that is not ours, which is how a name that was pointed here arrives.
func Guard(ours func(host string) bool, next http.Handler) http.Handler {
	next = http.NewCrossOriginProtection().Handler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h := w.Header()
		h.Set("Content-Security-Policy", contentPolicy)
		h.Set("Cache-Control", "no-store")
		h.Set("Cross-Origin-Opener-Policy", "same-origin")
		h.Set("Cross-Origin-Resource-Policy", "same-origin")
		h.Set("Referrer-Policy", "same-origin")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("X-Frame-Options", "DENY")
		if !ours(r.Host) {
			http.Error(w, "This page is not served under that name. Use the link that tunneld printed.", http.StatusMisdirectedRequest)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// NewServer returns a server that a slow client cannot hold for long.
func NewServer(h http.Handler, log *slog.Logger) *http.Server {
	return &http.Server{
		Handler: h, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug), MaxHeaderBytes: 32 << 10,
		ReadHeaderTimeout: 10 * time.Second, ReadTimeout: time.Minute, WriteTimeout: 3 * time.Minute, IdleTimeout: time.Minute,
	}
}

// Render sends a whole page, or else an error.
func Render(w http.ResponseWriter, status int, t *template.Template, data any) {
	var page bytes.Buffer
	if err := t.Execute(&page, data); err != nil {
		http.Error(w, "tunneld cannot draw this page: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = page.WriteTo(w) // fails only if the browser has left
}

// QR returns a picture of text as a QR code, one pixel to a module.
func QR(text string) (template.URL, error) {
	const quietZone = 4
	code, err := qr.Encode(text, qr.L, qr.Unicode)
	if err != nil {
		return "", err
	}
	picture := image.NewGray(code.Bounds().Inset(-quietZone))
	draw.Draw(picture, picture.Bounds(), image.White, image.Point{}, draw.Src)
	draw.Draw(picture, code.Bounds(), code, image.Point{}, draw.Src)
	var file bytes.Buffer
	err = png.Encode(&file, picture)
	return dataURL("image/png", file.Bytes()), err
}

// Download returns a link that holds a file, so that the server need not keep it.
func Download(text string) template.URL { return dataURL("application/octet-stream", []byte(text)) }

func dataURL(kind string, data []byte) template.URL {
	return template.URL("data:" + kind + ";base64," + base64.StdEncoding.EncodeToString(data)) //nolint:gosec // The type is ours, and the rest is base64.
}
