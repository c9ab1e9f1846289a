package policy

import (
	"fmt"
	"sort"
	"strings"
	"time"
)

// lastYear is the last that JSON can spell.
const lastYear = 9999

// parseUntil takes no local time, since every member must mean the same moment. A date alone
// means the end of that day in UTC.
func parseUntil(text string) (until time.Time, dateAlone bool, err error) {
	spelt := strings.Replace(strings.ToUpper(strings.TrimSpace(text)), " ", "T", 1)
	for _, layout := range []string{time.DateOnly, time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if t, err := time.Parse(layout, spelt); err == nil && t.Unix() > 0 && t.UTC().Year() <= lastYear {
			if dateAlone = layout == time.DateOnly; dateAlone {
				t = t.AddDate(0, 0, 1).Add(-time.Second)
			}
			return t.UTC(), dateAlone, nil
		}
	}
	return time.Time{}, false, fmt.Errorf("%.40q will not do for until: give a date, as in 2031-03-01, or a time with its zone, as in 2031-03-01T18:00:00+01:00", text)
}

func (r *rule) ended() bool { return !r.until.IsZero() && !time.Now().Before(r.until) }

// warnOfEnds tells of the rules that have ended, and of those whose last day ends at another
// moment in UTC than in zone.
func (p *Policy) warnOfEnds(warnings *Problems, zone *time.Location) {
	for _, rule := range p.rules {
		here := rule.until.In(zone)
		if _, offset := here.Zone(); rule.ended() {
			warnings.add(rule.line, "this rule ended at %s, and allows nothing", rule.until.Format(time.RFC3339))
		} else if rule.dateAlone && offset != 0 {
			warnings.add(rule.line, "a date alone ends with that day in UTC, which is %s here; for the end of the day here, write until = %s",
				here.Format("2006-01-02 15:04 MST"), rule.until.Format("2006-01-02T15:04:05")+here.Format("Z07:00"))
		}
	}
}

// Ended returns how many rules have passed their until by this machine's clock, and how many
// have one. An ended rule opens no flow. To end those that are open, call [Filter.Set] again
// whenever the count changes.
func (p *Policy) Ended() (ended, dated int) {
	if p == nil {
		return 0, 0
	}
	ends, now := p.ends, time.Now()
	return sort.Search(len(ends), func(i int) bool { return now.Before(ends[i]) }), len(ends)
}
