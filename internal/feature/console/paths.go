package console

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"tunneld/internal/api"
)

// The map is an ellipse around this machine, at the origin, with the busiest peers on it.
const (
	mapWidth, mapHeight = 270, 135
	maxOnMap            = 12
)

// A chart is this wide and high.
const chartWidth, chartHeight = 120, 26

type pathRow struct {
	api.Peer
	Rate                uint64 // bytes a second
	RateChart, RTTChart string // the points of a line
	X, Y                int
}

// LabelY keeps a name clear of the line to the middle.
func (p pathRow) LabelY() int {
	if p.Y < 0 {
		return p.Y - 16
	}
	return p.Y + 30
}

// Middle returns where on that line its round trip is written.
func (p pathRow) Middle() string { return fmt.Sprint(p.X*62/100, p.Y*62/100+4) }

func showPaths(v *visit) error {
	v.Section = "paths"
	status, err := get(v, api.GetStatus)
	if err != nil {
		return err
	}
	var rows []pathRow
	for _, p := range status.Peers {
		if inUse(p) {
			rates, rtts := v.history.of(p.ID)
			row := pathRow{Peer: p, RateChart: chart(rates), RTTChart: chart(rtts)}
			if len(rates) > 0 {
				row.Rate = uint64(rates[len(rates)-1])
			}
			rows = append(rows, row)
		}
	}
	return v.show("paths", struct {
		paged[pathRow]
		Map  []pathRow
		Idle int
	}{paginate(v, rows), layOut(rows), len(status.Peers) - len(rows)})
}

func layOut(rows []pathRow) []pathRow {
	shown := slices.SortedStableFunc(slices.Values(rows), func(a, b pathRow) int { return cmp.Compare(b.RxBytes+b.TxBytes, a.RxBytes+a.TxBytes) })
	shown = shown[:min(len(shown), maxOnMap)]
	slices.SortFunc(shown, func(a, b pathRow) int { return cmp.Compare(a.Name, b.Name) }) // so that each keeps its place
	for i := range shown {
		sin, cos := math.Sincos(2*math.Pi*float64(i)/float64(len(shown)) - math.Pi/7)
		shown[i].X, shown[i].Y = int(mapWidth*cos), int(mapHeight*sin)
	}
	return shown
}

// chart draws values from zero to their largest.
func chart(values []float64) string {
	if len(values) < 2 {
		return ""
	}
	var points strings.Builder
	top := max(slices.Max(values), math.SmallestNonzeroFloat64)
	for i, value := range values {
		fmt.Fprintf(&points, "%d,%.1f ", i*chartWidth/(len(values)-1), 1+(chartHeight-2)*(1-value/top))
	}
	return points.String()
}
