package console

import (
	"cmp"
	"fmt"
	"html/template"
	"slices"
	"strings"
	"time"

	"tunneld/internal/api"
)

// A column of the machines' table sorts by compare.
type column struct {
	key, Title string
	compare    func(a, b api.Listing) int
	Link       template.URL
	Order      string // as ARIA has it, if the table is sorted by this one
}

func machineColumns() []column {
	never := time.Now().AddDate(1000, 0, 0)
	seen := func(m api.Listing) time.Time {
		if m.Online {
			return never
		}
		return m.LastSeen
	}
	return []column{
		{key: "name", Title: "Machine", compare: func(a, b api.Listing) int { return cmp.Compare(a.Name, b.Name) }},
		{key: "address", Title: "Address", compare: func(a, b api.Listing) int { return a.IPv4.Compare(b.IPv4) }},
		{key: "owner", Title: "Owner", compare: func(a, b api.Listing) int { return cmp.Compare(a.User, b.User) }},
		{key: "tags", Title: "Tags", compare: func(a, b api.Listing) int { return slices.Compare(a.Tags, b.Tags) }},
		{key: "version", Title: "Version", compare: func(a, b api.Listing) int { return cmp.Compare(a.Version, b.Version) }},
		{key: "seen", Title: "Last seen", compare: func(a, b api.Listing) int { return seen(b).Compare(seen(a)) }},
		{key: "ends", Title: "Access ends", compare: func(a, b api.Listing) int { return cmp.Or(a.Ends, never).Compare(cmp.Or(b.Ends, never)) }},
	}
}

type machinesPage struct {
	paged[api.Listing]
	Columns              []column
	All, Online, Waiting int
}

func showMachines(v *visit) error {
	v.Section = "machines"
	roster, err := get(v, api.ListMembers)
	if err != nil {
		return err
	}
	page, tag := machinesPage{Columns: machineColumns(), All: len(roster.Members)}, v.Form.Get("tag")
	var found []api.Listing
	for _, m := range roster.Members {
		state := "offline"
		if m.Online {
			state = "online"
			page.Online++
		} else if m.Unknown {
			state = "unknown"
		}
		if m.Inactive == api.InactivePending {
			page.Waiting++
		}
		if (tag == "" || slices.Contains(m.Tags, tag)) &&
			v.matches(m.Name, m.IPv4.String(), m.User, strings.Join(m.Tags, "\n"), m.Version, m.System, state, string(m.Inactive)) {
			found = append(found, m)
		}
	}
	key, backwards := strings.CutPrefix(cmp.Or(v.Form.Get("sort"), "name"), "-")
	for i := range page.Columns {
		c, next := &page.Columns[i], ""
		if c.key == key {
			slices.SortStableFunc(found, c.compare)
			if c.Order, next = "ascending", "-"; backwards {
				slices.Reverse(found)
				c.Order, next = "descending", ""
			}
		}
		c.Link = v.With("machines", "sort", next+c.key, "page", "")
	}
	page.paged = paginate(v, found)
	return v.show("machines", page)
}

func errNoMachine(name string) error {
	return fmt.Errorf("no machine has the name or tag %.70q; it may have been renamed or removed", name)
}

// machine returns the one that the form names.
func (v *visit) machine() (api.Listing, error) {
	roster, err := get(v, api.ListMembers)
	if err != nil {
		return api.Listing{}, err
	}
	i := slices.IndexFunc(roster.Members, func(m api.Listing) bool { return m.Name == v.Form.Get("name") })
	if i < 0 {
		return api.Listing{}, errNoMachine(v.Form.Get("name"))
	}
	return roster.Members[i], nil
}

func showMachine(v *visit) error {
	v.Section = "machines"
	m, err := v.machine()
	if err != nil {
		return err
	}
	routing, err := get(v, api.GetRoutes)
	if err != nil {
		return err
	}
	return v.show("machine", struct {
		api.Listing
		Routes []api.RouteStatus
	}{m, slices.DeleteFunc(routing.Routes, func(r api.RouteStatus) bool { return r.Via.ID != m.ID })})
}
