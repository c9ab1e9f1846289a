package console

import (
	"encoding/csv"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"tunneld/internal/api"
)

// events returns the log's events that the form asks for, the newest first, and the kinds of all.
func (v *visit) events() (found []api.Event, kinds []string, err error) {
	log, err := get(v, api.GetLog)
	kind, since := v.Form.Get("kind"), v.since()
	for _, e := range slices.Backward(log.Events) {
		if !slices.Contains(kinds, e.Kind) {
			kinds = append(kinds, e.Kind)
		}
		if (kind == "" || e.Kind == kind) && !e.Time.Before(since) && v.matches(e.Admin, e.User, e.Kind, e.Name, e.Detail) {
			found = append(found, e)
		}
	}
	slices.Sort(kinds)
	return found, kinds, err
}

// since returns the start of the period that the form's list names, or zero.
func (v *visit) since() time.Time {
	if period, err := time.ParseDuration(v.Form.Get("since")); err == nil {
		return time.Now().Add(-period)
	}
	return time.Time{}
}

func showLog(v *visit) error {
	v.Section = "log"
	events, kinds, err := v.events()
	if err != nil {
		return err
	}
	return v.show("log", struct {
		paged[api.Event]
		Kinds []string
	}{paginate(v, events), kinds})
}

func exportLog(v *visit) error {
	events, _, err := v.events()
	if err != nil {
		return err
	}
	rows := [][]string{{"time", "admin", "user", "event", "member", "detail", "void"}}
	for _, e := range events {
		rows = append(rows, []string{stamp(e.Time), e.Admin, e.User, e.Kind, e.Name, e.Detail, fmt.Sprint(e.Void)})
	}
	return v.export("log", rows)
}

// flows returns the latest flows that the form asks for, the newest first.
func (v *visit) flows(limit int) (api.Flows, error) {
	field := func(name string) string { return strings.TrimSpace(v.Form.Get(name)) }
	flows, err := ask(v, api.ListFlows, api.FlowsRequest{
		Member: field("member"), User: field("user"), Port: field("port"), Verdict: api.FlowVerdict(field("verdict")), Since: v.since(), Limit: limit,
	})
	slices.Reverse(flows.Flows)
	return flows, err
}

func showFlows(v *visit) error {
	flows, err := v.flows(api.DefaultFlows)
	return v.show("flows", struct {
		paged[api.Flow]
		Log     api.Flows
		Failure error
	}{paginate(v, flows.Flows), flows, err})
}

func exportFlows(v *visit) error {
	flows, err := v.flows(api.MaxFlows)
	if err != nil {
		return err
	}
	rows := [][]string{{"time", "from", "from_user", "from_address", "to", "to_user", "to_address", "port", "verdict", "rule", "ended", "bytes_sent", "bytes_received"}}
	for _, f := range flows.Flows {
		rows = append(rows, []string{
			stamp(f.Time), f.From, f.FromUser, f.FromAddress.String(), f.To, f.ToUser, f.ToAddress.String(),
			f.Port, string(f.Verdict), fmt.Sprint(f.Rule), stamp(f.Ended), fmt.Sprint(f.Sent), fmt.Sprint(f.Received),
		})
	}
	return v.export("flows", rows)
}

func stamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

// export begins with a byte order mark, without which Excel misreads UTF-8.
func (v *visit) export(name string, rows [][]string) error {
	for _, row := range rows {
		for i, cell := range row {
			row[i] = inert(cell)
		}
	}
	v.w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	v.w.Header().Set("Content-Disposition", `attachment; filename="tunneld-`+name+`.csv"`)
	fmt.Fprint(v.w, "\uFEFF")
	_ = csv.NewWriter(v.w).WriteAll(rows) // fails only if the browser has left
	return nil
}

// inert keeps a spreadsheet from taking a cell for a formula, or any part of one where it
// parts cells by semicolons. It keeps a terminal from taking one for a command.
func inert(cell string) string {
	var out strings.Builder
	begins := true
	for _, r := range cell {
		if !unicode.IsGraphic(r) {
			r = ' '
		}
		if begins && strings.ContainsRune("=+-@＝＋－＠", r) {
			out.WriteByte('\'')
		}
		out.WriteRune(r)
		begins = r == ';' || begins && (unicode.IsSpace(r) || r == '"')
	}
	return out.String()
}
