// Package flows keeps a record of who reached what, through this machine's tunnel.
package flows

import (
	"context"
	"log/slog"
	"net/netip"
	"sync/atomic"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/access"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/session/ledger"
	"tunneld/mux"
	"tunneld/policy"
)

// Config is what a Service needs.
type Config struct {
	Roster ledger.View
	Filter *policy.Filter
	Guard  access.Admitter
	Dir    string // of the files; it is made when first needed
	Log    *slog.Logger
}

// Outputs says where records go. With none, nothing is recorded.
type Outputs struct{ Disk, Journal bool }

// A Service records the flows of packets that the filter sees, and streams.
type Service struct {
	Config
	outputs  Outputs
	recorder atomic.Pointer[recorder] // nil while there are no outputs
}

// SetOutputs starts or stops recording. It must not overlap itself or Close.
func (s *Service) SetOutputs(outputs Outputs) {
	if outputs == s.outputs {
		return
	}
	s.outputs = outputs
	if old := s.recorder.Swap(nil); old != nil {
		s.Filter.Watch(nil)
		old.stop()
	}
	if outputs != (Outputs{}) {
		r := newRecorder(s.Config, outputs)
		go r.run()
		s.recorder.Store(r)
		s.Filter.Watch(r.begin)
	}
}

// Close records the end of every open flow.
func (s *Service) Close() error {
	s.SetOutputs(Outputs{})
	return nil
}

// Admit implements access.Admitter, and records what the Guard decides.
func (s *Service) Admit(stream *mux.Stream, service policy.Service) bool {
	allowed := s.Guard.Admit(stream, service)
	receipts := service == policy.Files() && stream.Header().Kind == mux.Source // only the lesser half of a send
	if r := s.recorder.Load(); r != nil && (!allowed || !receipts) {
		flow := s.between(stream.Peer(), s.Roster.Self(), service)
		if flow.Verdict.Allowed != allowed {
			flow.Verdict = policy.Verdict{Allowed: allowed}
		}
		r.beginStream(flow, stream, false)
	}
	return allowed
}

// Opened records a stream that this machine has opened.
func (s *Service) Opened(stream *mux.Stream, service policy.Service) {
	if r := s.recorder.Load(); r != nil {
		r.beginStream(s.between(s.Roster.Self(), stream.Peer(), service), stream, true)
	}
}

// Denied records a flow that this machine gave up before its first packet.
func (s *Service) Denied(to netip.Addr, service policy.Service) {
	if r := s.recorder.Load(); r != nil {
		me := ledger.Me(s.Roster)
		from := me.IPv4
		if to.Is6() {
			from = me.IPv6
		}
		r.begin(policy.Flow{From: netip.AddrPortFrom(from, 0), To: netip.AddrPortFrom(to, 0), Service: service})
	}
}

func (s *Service) between(from, to identity.ID, service policy.Service) policy.Flow {
	r := s.Roster.Current()
	source, _ := r.Member(from)
	target, _ := r.Member(to)
	return policy.Flow{
		From: netip.AddrPortFrom(source.IPv4, 0), To: netip.AddrPortFrom(target.IPv4, 0),
		Service: service, Verdict: s.Filter.Rules().Judge(source.IPv4, target.IPv4, service),
	}
}

// Report tells of records that were lost.
func (s *Service) Report(ctx context.Context, report *api.Status) {
	report.Notices = append(report.Notices, doctor.Notices(s.Check(ctx))...)
}

// Check finds nothing while recording is off.
func (s *Service) Check(context.Context) (findings []doctor.Finding) {
	r := s.recorder.Load()
	if r == nil {
		return nil
	}
	if r.disk != nil {
		findings = r.disk.check()
	}
	if r.journal != nil {
		findings = append(findings, r.journal.check()...)
	}
	if skipped := r.skipped.Load(); skipped > 0 {
		findings = append(findings, doctor.Warn(doctor.TopicFlows, "To count afresh, turn the log off and on with `tunneld set`.",
			"The flow log has skipped %d of its records, which came too fast or could not be written.", skipped))
	}
	if len(findings) == 0 {
		findings = append(findings, doctor.OK(doctor.TopicFlows, "Flows are recorded, and none has been skipped."))
	}
	return findings
}
