package main

import (
	"image"
	"image/color"
	"strings"

	"github.com/boombuler/barcode/qr"
)

const (
	// quietZone is the light border, in modules, that scanners need.
	quietZone           = 4
	whiteOnBlack colour = "97;40"
)

// qr draws text as a QR code, two modules to a character. The light ones are
// the ink, so without colour it is right for a dark terminal.
func (p *printer) qr(text string) error {
	code, err := qr.Encode(text, qr.L, qr.Unicode)
	if err != nil {
		return err
	}
	light := func(x, y int) int {
		if image.Pt(x, y).In(code.Bounds()) && color.GrayModel.Convert(code.At(x, y)) == (color.Gray{}) {
			return 0
		}
		return 1
	}
	p.write("")
	area := code.Bounds().Inset(-quietZone)
	for y := area.Min.Y; y < area.Max.Y; y += 2 {
		var line strings.Builder
		for x := area.Min.X; x < area.Max.X; x++ {
			line.WriteString([2][2]string{{" ", "▄"}, {"▀", "█"}}[light(x, y)][light(x, y+1)])
		}
		p.write(p.paint(line.String(), whiteOnBlack))
	}
	return p.err
}
