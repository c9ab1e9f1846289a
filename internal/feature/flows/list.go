package flows

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"tunneld/internal/api"
	"tunneld/policy"
)

// List returns the latest flows in dir that req selects, each as it was last recorded.
func List(ctx context.Context, dir string, req api.FlowsRequest) (api.Flows, error) {
	q, err := newQuery(req)
	if err != nil {
		return api.Flows{}, api.Errorf(api.CodeInvalid, "%v", err)
	}
	list, listed := api.Flows{Flows: []api.Flow{}, Cursor: req.After}, map[uint64]bool{}
	for r, err := range records(dir) {
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return api.Flows{}, fmt.Errorf("cannot read the flow log: %w", err)
		}
		if r.Seq <= req.After {
			break
		}
		list.Cursor = max(list.Cursor, r.Seq)
		if !r.SkippedAt.Before(req.Since) {
			list.Skipped += r.Skipped
		}
		if r.Flow == nil || listed[r.ID] || !q.selects(r.Flow) {
			continue
		}
		if list.More = len(list.Flows) == q.Limit; list.More {
			break
		}
		list.Flows, listed[r.ID] = append(list.Flows, *r.Flow), true
	}
	slices.SortFunc(list.Flows, func(a, b api.Flow) int { return cmp.Compare(a.ID, b.ID) })
	return list, nil
}

// namedProtocols are ICMP, TCP and UDP, which are on record by name.
var namedProtocols = []uint64{1, 6, 17}

// A query is a request in the form in which records have its fields.
type query api.FlowsRequest

func newQuery(req api.FlowsRequest) (query, error) {
	q := query(req)
	for _, text := range []*string{&q.Member, &q.User, &q.Port} {
		*text = strings.ToLower(strings.TrimSpace(*text))
	}
	if q.Limit = cmp.Or(q.Limit, api.DefaultFlows); q.Limit < 1 || q.Limit > api.MaxFlows {
		return q, fmt.Errorf("the limit is a number from 1 to %d", api.MaxFlows)
	}
	if q.Verdict != "" && q.Verdict != api.FlowAllowed && q.Verdict != api.FlowDenied {
		return q, fmt.Errorf("the verdict is %s or %s, not %.40q", api.FlowAllowed, api.FlowDenied, q.Verdict)
	}
	if addr, err := netip.ParseAddr(q.Member); err == nil {
		q.Member = addr.Unmap().String()
	}
	if q.Port == "" {
		return q, nil
	}
	if protocol, ok := strings.CutPrefix(q.Port, "ip:"); ok {
		number, err := strconv.ParseUint(protocol, 10, 8)
		if err != nil || slices.Contains(namedProtocols, number) {
			return q, fmt.Errorf("%.40q will not do: ip: takes the number of a protocol other than TCP, UDP and ICMP, as in ip:47", q.Port)
		}
		q.Port = fmt.Sprintf("ip:%d", number)
		return q, nil
	}
	if number, err := strconv.ParseUint(q.Port, 10, 16); err == nil {
		q.Port = strconv.FormatUint(number, 10)
		return q, nil
	}
	service, err := policy.ParseService(q.Port)
	q.Port = service.String()
	return q, err
}

func (q *query) selects(f *api.Flow) bool {
	return (q.Verdict == "" || q.Verdict == f.Verdict) &&
		(!f.Time.Before(q.Since) || !f.Ended.Before(q.Since)) &&
		(q.Port == "" || q.Port == f.Port || "tcp:"+q.Port == f.Port || "udp:"+q.Port == f.Port) &&
		(q.User == "" || q.User == f.FromUser || q.User == f.ToUser) &&
		(q.Member == "" || slices.Contains([]string{f.From, f.To, f.FromAddress.String(), f.ToAddress.String()}, q.Member))
}
