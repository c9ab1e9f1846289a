package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
)

const watchInterval = time.Second

// A sample is one look at the daemon: its status, or why there is none.
type sample struct {
	Time time.Time `json:"time"`
	*api.Status
	Rates map[identity.ID]rates `json:"rates,omitempty"` // of the peers that had traffic
	Error string                `json:"error,omitempty"`
}

// rates are bytes a second since the sample before.
type rates struct {
	Rx float64 `json:"rx_bytes_per_second"`
	Tx float64 `json:"tx_bytes_per_second"`
}

// watch shows the status until ctx ends, through any absence of the daemon.
func (a *app) watch(ctx context.Context) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var last sample
	for {
		status, err := api.GetStatus.Call(ctx, a.client(), api.None{})
		if ctx.Err() != nil {
			return nil //nolint:nilerr // an interrupt is how a watch ends
		}
		now := sample{Time: time.Now()}
		switch refusal, _ := errors.AsType[*api.Error](err); {
		case err == nil:
			now.Status = &status
			now.Rates = now.ratesSince(last)
		case last.Time.IsZero() && (refusal == nil || refusal.Code != api.CodeNoDaemon):
			return err // waiting would not mend it
		default:
			now.Error = err.Error()
		}
		if err := a.show(now); err != nil {
			return err
		}
		last = now
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

func (s sample) ratesSince(last sample) map[identity.ID]rates {
	if last.Status == nil {
		return nil
	}
	before := make(map[identity.ID]api.Peer, len(last.Peers))
	for _, peer := range last.Peers {
		before[peer.ID] = peer
	}
	rate := func(from, to uint64) float64 {
		if to < from { // the count has begun again
			from = 0
		}
		return math.Round(float64(to-from) / s.Time.Sub(last.Time).Seconds())
	}
	all := make(map[identity.ID]rates)
	for _, peer := range s.Peers {
		was := before[peer.ID]
		if r := (rates{rate(was.RxBytes, peer.RxBytes), rate(was.TxBytes, peer.TxBytes)}); r != (rates{}) {
			all[peer.ID] = r
		}
	}
	return all
}

func (a *app) show(s sample) error {
	switch p := a.stdout; {
	case a.json:
		return p.jsonLine(s)
	case p.size != nil:
		p.redraw(s.print)
	default:
		s.print(p, math.MaxInt)
		p.line("")
	}
	return a.stdout.err
}

// print lists at most rows peers.
func (s sample) print(p *printer, rows int) {
	clock := s.Time.Format(time.TimeOnly)
	if s.Status == nil {
		p.line("%s  waiting for the daemon", clock)
		p.paragraph(s.Error)
		return
	}
	p.line("%s  %s", clock, headline(*s.Status))
	if s.State == api.StateUp && len(s.Peers) > 0 {
		s.printPeers(p, rows)
	}
	p.paragraph(remarks(*s.Status)...)
}

func (s sample) printPeers(p *printer, limit int) {
	peers, others := foremost(s.Peers, limit)
	rows := make([][]cell, len(peers))
	for i, peer := range peers {
		r := s.Rates[peer.ID]
		rows[i] = []cell{{text: peer.Name}, {text: peer.IPv4.String()}, rateCell(r.Rx), rateCell(r.Tx), rttCell(peer), pathCell(peer)}
	}
	p.line("")
	// The headings are as wide as the figures get, so that the columns stand still.
	p.table([]string{"NAME", "ADDRESS", "RECEIVING ", "SENDING   ", "RTT   ", "PATH"}, rows)
	if others != "" {
		p.line("%s", others)
	}
}

func rateCell(bytesPerSecond float64) cell {
	if bytesPerSecond == 0 {
		return cell{"-", faint}
	}
	value, units := 8*bytesPerSecond, []string{"bit/s", "kbit/s", "Mbit/s", "Gbit/s"}
	for value >= 999.5 && len(units) > 1 {
		value, units = value/1000, units[1:]
	}
	if value < 9.95 {
		return cell{text: fmt.Sprintf("%.1f %s", value, units[0])}
	}
	return cell{text: fmt.Sprintf("%.0f %s", value, units[0])}
}
