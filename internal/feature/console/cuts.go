package console

import (
	"fmt"
	"slices"
	"strings"

	"tunneld/internal/api"
)

func says(sentences ...string) func(*visit) ([]string, error) {
	return func(*visit) ([]string, error) { return sentences, nil }
}

// cutsOfRemoval describes the removal of a machine, of those with a tag, or of a person's.
func cutsOfRemoval(v *visit) (cuts []string, err error) {
	roster, err := get(v, api.ListMembers)
	if err != nil {
		return nil, err
	}
	routing, err := get(v, api.GetRoutes)
	if err != nil {
		return nil, err
	}
	name, tag, user := v.Form.Get("name"), v.Form.Get("tag"), strings.TrimSpace(v.Form.Get("user"))
	gone := map[string]bool{}
	var names, guests []string
	for _, m := range roster.Members {
		if m.Name == name || slices.Contains(m.Tags, tag) || user != "" && strings.EqualFold(m.User, user) {
			gone[m.Name], names = true, append(names, m.Name)
			if m.Admin != "" {
				cuts = append(cuts, m.Name+" is an admin. Its open invites stop working.")
			}
		}
	}
	for _, m := range roster.Members {
		if gone[m.Gateway] && !gone[m.Name] {
			guests = append(guests, m.Name)
		}
	}
	if len(guests) > 0 {
		cuts = append(cuts, "These guests enter through it, and go too: "+some(guests)+".")
	}
	for _, r := range routing.Routes {
		if gone[r.Via.Name] && r.Offered && r.Approved {
			cuts = append(cuts, fmt.Sprintf("%s no longer leads to %s.", r.Via.Name, place(r.Route)))
		}
	}
	if user != "" {
		cuts = append(cuts, user+" cannot join or sign in until an admin allows it again.")
	}
	if len(names) == 0 && user == "" { // the command also takes addresses, IDs and lists, whose effect this would hide
		return nil, errNoMachine(name + tag)
	} else if len(names) == 0 {
		return append(cuts, "No machine in the session matches."), nil
	}
	return slices.Insert(cuts, 0, "Cut off at once, and back only by joining anew: "+some(names)+"."), nil
}

// cutsOfClearing names the policy, so that one which another admin sets meanwhile is not cleared unseen.
func cutsOfClearing(v *visit) ([]string, error) {
	inForce, err := get(v, api.GetPolicy)
	return []string{
		fmt.Sprintf("The policy in force is dropped. Rules: %d. Its hash in the log: %.12s.", len(inForce.Rules), inForce.Hash),
		"Every machine can then reach every other, on every port.", "Nobody can use the console from inside the tunnel.",
	}, err
}

// warningsOfAdmission shows what a machine cannot choose for itself.
func warningsOfAdmission(v *visit) ([]string, error) {
	m, err := v.machine()
	return []string{fmt.Sprintf("A machine can choose its own name. Compare its ID with the one that its owner sees: `%s`", m.ID)}, err
}

// some lists the first few of many names.
func some(names []string) string {
	const most = 20
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

func place(d api.Destination) string {
	if d.Exit {
		return "the internet"
	}
	return d.String()
}

// cutsOfRoute describes the end of one machine's route: this one's, unless the form names another.
func cutsOfRoute(v *visit) ([]string, error) {
	route, err := api.ParseDestination(v.Form.Get("route"))
	if err != nil {
		return nil, err
	}
	routing, err := get(v, api.GetRoutes)
	router := v.Self.Name
	if v.Form.Has("name") {
		router = v.Form.Get("name")
	}
	var others []string
	for _, r := range routing.Routes {
		if r.Route == route && r.Via.Name != router && r.Offered && r.Approved {
			others = append(others, r.Via.Name)
		}
	}
	switch {
	case route.Exit:
		return []string{"Machines that have chosen " + router + " as their exit lose the internet until they choose again."}, err
	case len(others) > 0:
		return []string{fmt.Sprintf("Connections to %s through %s may end. Still leading there: %s.", route, router, some(others))}, err
	}
	return []string{fmt.Sprintf("No member can reach %s any more, since no other machine leads there.", route)}, err
}

func warningsOfApproval(v *visit) ([]string, error) {
	route, err := api.ParseDestination(v.Form.Get("route"))
	if err != nil {
		return nil, err
	}
	check, err := ask(v, api.CheckApproval, api.RouteRequest{Member: v.Form.Get("name"), Routes: []api.Destination{route}})
	return check.Warnings, err
}
