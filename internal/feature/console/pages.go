package console

import (
	"slices"
	"strconv"
	"strings"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/base/settings"
)

// showRoute makes a page of what one route answers.
func showRoute[Resp any](v *visit, page string, route api.Route[api.None, Resp]) error {
	v.Section = page
	data, err := get(v, route)
	if err != nil {
		return err
	}
	return v.show(page, data)
}

func showRoutes(v *visit) error { return showRoute(v, "routes", api.GetRoutes) }
func showDNS(v *visit) error    { return showRoute(v, "dns", api.GetDNS) }
func showDoctor(v *visit) error { return showRoute(v, "doctor", api.Doctor) }

func showServers(v *visit) error {
	v.Section = "servers"
	servers, err := get(v, api.ListServers)
	if err != nil {
		return err
	}
	relays, err := get(v, api.ListRelays)
	if err != nil {
		return err
	}
	return v.show("servers", struct {
		List   api.Servers
		Relays []api.Relay
	}{servers, relays.Relays})
}

func showAdmins(v *visit) error {
	v.Section = "admins"
	admins, err := get(v, api.ListAdmins)
	if err != nil {
		return err
	}
	return v.show("admins", struct {
		List           api.Admins
		HasRecoveryKey bool
	}{admins, admins.RecoveryKey != identity.ID{}})
}

func showStart(v *visit) error {
	if v.Admin() && v.Self.State == api.StateUp {
		return v.redirect("machines")
	}
	return v.redirect("this")
}

type setting struct {
	settings.Option
	Value string
}

func showThisMachine(v *visit) error {
	status, err := get(v, api.GetStatus)
	if err != nil {
		return err
	}
	values, err := get(v, api.GetSettings)
	if err != nil {
		return err
	}
	page := struct {
		api.Status
		Online   int
		Settings []setting
	}{Status: status}
	for _, p := range status.Peers {
		if p.Online {
			page.Online++
		}
	}
	for _, option := range settings.All {
		option.Usage = strings.ReplaceAll(option.Usage, "`", "")
		page.Settings = append(page.Settings, setting{option, settings.Text(values[option.Name])})
	}
	return v.show("this", page)
}

func showPeople(v *visit) error {
	v.Section = "people"
	users, err := get(v, api.ListUsers)
	if err != nil {
		return err
	}
	sso, err := get(v, api.GetSSO)
	if err != nil {
		return err
	}
	portal, err := get(v, api.GetPortal)
	if err != nil {
		return err
	}
	found := slices.DeleteFunc(users.Users, func(u api.User) bool { return !v.matches(u.User) })
	return v.show("people", struct {
		paged[api.User]
		KeptOut []string
		SSO     api.SSO
		Portal  api.Portal
	}{paginate(v, found), users.KeptOut, sso, portal})
}

func showInvites(v *visit) error {
	v.Section = "invites"
	list, err := get(v, api.ListInvites)
	if err != nil {
		return err
	}
	slices.Reverse(list.Invites)
	var open, spent []api.IssuedInvite
	for _, invite := range list.Invites {
		if invite.State == api.InviteOpen {
			open = append(open, invite)
		} else {
			spent = append(spent, invite)
		}
	}
	return v.show("invites", paginate(v, append(open, spent...)))
}

// matches reports whether each word of the search is in one of texts.
func (v *visit) matches(texts ...string) bool {
	search := v.Form.Get("q")
	if search == "" {
		return true
	}
	all := strings.ToLower(strings.Join(texts, "\n"))
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(search)), func(word string) bool { return !strings.Contains(all, word) })
}

const pageSize = 50

// paged is one page of a long list.
type paged[Row any] struct {
	Rows               []Row
	First, Last, Total int
	Previous, Next     string // the numbers of those pages, if there are any
}

func paginate[Row any](v *visit, all []Row) paged[Row] {
	number, _ := strconv.Atoi(v.Form.Get("page"))
	number = max(min(number, (len(all)+pageSize-1)/pageSize), 1)
	start, end := (number-1)*pageSize, min(number*pageSize, len(all))
	p := paged[Row]{Rows: all[start:end], First: start + 1, Last: end, Total: len(all)}
	if start > 0 {
		p.Previous = strconv.Itoa(number - 1)
	}
	if end < len(all) {
		p.Next = strconv.Itoa(number + 1)
	}
	return p
}
