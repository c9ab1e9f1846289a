package console

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"tunneld/internal/api"
	"tunneld/internal/base/settings"
)

func findAction(id string) *action {
	all := actions()
	if i := slices.IndexFunc(all, func(a *action) bool { return cmp.Or(a.id, a.command) == id }); i >= 0 {
		return all[i]
	}
	return nil
}

// Flags returns the flags that the console's forms can give each command, so that a test
// can hold them to the command line.
func Flags() map[string][]string {
	flags := map[string][]string{}
	for _, a := range actions() {
		own := flags[a.command]
		for _, f := range a.Fields {
			if !f.argument {
				own = append(own, f.Name)
			}
			if f.orElse != "" {
				own = append(own, strings.TrimPrefix(f.orElse, "--"))
			}
		}
		flags[a.command] = own
	}
	return flags
}

func given(name, label string) field {
	return field{Name: name, Label: label, Kind: givenField, argument: true, Required: true}
}

func argument(name, label, hint string) field {
	return field{Name: name, Label: label, Hint: hint, argument: true, Required: true}
}

func flag(name, label, hint string) field { return field{Name: name, Label: label, Hint: hint} }

func toggle(name, label, hint string) field {
	return field{Name: name, Label: label, Hint: hint, Kind: switchField}
}

func (f field) several() field  { f.many = true; return f }
func (f field) rare() field     { f.Rare = true; return f }
func (f field) required() field { f.Required = true; return f }

var actions = sync.OnceValue(func() []*action {
	return slices.Concat(machineActions(), peopleActions(), adminActions(), routeActions(), networkActions(), ownActions())
})

func forceField() field {
	return toggle("force", "Go on even if some machines are too old", "They are cut off until they are upgraded.").rare()
}

func tagsField() field {
	return flag("tag", "Tags", "Parted by spaces, such as: server prod").several()
}

func machineActions() []*action {
	machine := given("name", "Machine")
	return []*action{
		{command: "members approve", Title: "Approve a machine", Verb: "Approve", back: "machines", Fields: []field{machine},
			About: "It can then reach what the policy allows it.", warns: warningsOfAdmission},
		{command: "members rename", Title: "Rename a machine", Verb: "Rename", back: "machines", Fields: []field{
			machine, argument("new", "New name", "Lower-case letters, digits and hyphens. The policy's rules keep meaning this machine."),
		}},
		{command: "members tag", Title: "Set a machine's tags", Verb: "Save tags", back: "machines", Fields: []field{
			machine, {Name: "tags", Label: "Tags", Hint: "Parted by spaces. They replace the old ones.", argument: true, many: true, orElse: "--clear"},
		}, About: "It loses at once whatever access it has by a tag that you take away."},
		{command: "members address", Title: "Change a machine's address", Verb: "Change address", back: "machines", Fields: []field{
			machine, argument("address", "Address", "A free one in the session's range."),
		}, cuts: says("Its open connections end, and so do those to it.")},
		{command: "members expire", Title: "Set when access ends", Verb: "Set end date", back: "machines", Fields: []field{
			machine, argument("when", "Ends", "A time such as 12h or 7d, a date such as 2030-06-30, or never."), forceField(),
		}, cuts: says("From then on it carries no traffic, nor do its guests, until the date is moved.")},
		{command: "members remove", Title: "Remove a machine", Verb: "Remove", back: "machines", Fields: []field{machine}, cuts: cutsOfRemoval},
		{command: "members remove", id: "members remove tagged", Title: "Remove every machine with a tag", Verb: "Remove them all", back: "machines",
			Fields: []field{{Name: "tag", Label: "Tag", Kind: givenField, Required: true}}, cuts: cutsOfRemoval},
		{command: "invite", id: "replace", Title: "Replace a machine", Verb: "Make the invite", back: "invites", Fields: []field{
			{Name: "replace", Label: "Machine", Kind: givenField, Required: true}, flag("ttl", "The invite works for", "24h unless you say."), forceField(),
		}, About: "The machine that joins with this invite takes the name, addresses, tags, routes and rights.",
			cuts: says("When the invite is used, the present machine is removed for good, with its guests.")},
		{command: "guest add", Title: "Add a phone or another WireGuard app", Verb: "Add guest", back: "machines", file: "name", Fields: []field{
			argument("name", "Name", ""), flag("user", "Owner", "An email address."), tagsField(),
			flag("via", "Gateway", "The member through which it enters. This machine unless you say.").rare(),
			flag("endpoint", "The gateway's public address", "Its host name, with or without a port.").rare(), forceField(),
		}, About: "Its gateway sees its traffic. You get a QR code and a file, once."},
		{command: "ping", Title: "Ping a machine", Verb: "Ping", back: "paths", Fields: []field{argument("name", "Machine", "")}},
		{command: "policy clear", Title: "Do without a policy", Verb: "Clear the policy", back: "policy", cuts: cutsOfClearing},
	}
}

func peopleActions() []*action {
	return []*action{
		{command: "invite", Title: "Invite machines", Verb: "Make the invite", back: "invites", Fields: []field{
			flag("uses", "Machines", "How many may join with it. One unless you say."),
			flag("ttl", "The invite works for", "Such as 30m, 12h or 7d. 24h unless you say."),
			flag("user", "Owner", "The email address of the person whose machines these are."), tagsField(),
			toggle("approve", "Hold each machine until an admin approves", ""),
			flag("name", "Name", "For the one machine that joins. It chooses unless you say.").rare(),
			flag("lasts", "Access ends after", "Counted from joining, such as 7d. Never unless you say.").rare(),
			toggle("ephemeral", "Remove each machine once it has gone", "For CI jobs and containers.").rare(), forceField(),
		}},
		{command: "invite revoke", Title: "Revoke an invite", Verb: "Revoke", back: "invites", Fields: []field{given("id", "Invite")},
			cuts: says("Nobody can join with it any more. Machines that have joined stay.")},
		{command: "users remove", Title: "Remove a person", Verb: "Remove", back: "people",
			Fields: []field{given("user", "Person"), forceField()}, cuts: cutsOfRemoval},
		{command: "users allow", Title: "Let a person join again", Verb: "Allow", back: "people", Fields: []field{given("user", "Person")}},
		{command: "sso set", Title: "Let people sign in", Verb: "Save", back: "people", Fields: []field{
			flag("issuer", "Issuer", "The https address of the OpenID provider.").required(), flag("client-id", "Client ID", "").required(),
			{Name: "client-secret-file", Label: "Client secret", Hint: "Leave it empty to keep the present one, or if there is none.", Kind: secretField},
			{Name: "allow", Label: "Who may sign in", Hint: "Addresses, *@example.org or sso:GROUP, one to a line. Anyone who has signed in and is left out loses access at once.", Kind: linesField, Required: true},
			flag("lasts", "A sign-in lasts", "30d unless you say."), flag("scope", "Scopes", "Parted by spaces.").several().rare(),
			flag("groups-claim", "The claim that lists groups", "").rare(),
			toggle("trust-addresses", "Count addresses that the provider has not verified", "").rare(), forceField(),
		}, About: "First register a client with your provider, with the device flow and the redirect `http://" + api.RedirectAddr + "/callback`."},
		{command: "sso off", Title: "Turn sign-in off", Verb: "Turn off", back: "people",
			cuts: says("Nobody can sign in or renew. Each machine that signed in loses its access when its sign-in ends.")},
		{command: "portal on", Title: "Serve the self-service page", Verb: "Serve it", back: "people", local: true, Fields: []field{
			argument("url", "Its public address", "Such as https://vpn.example.org. Register it with /callback at the provider, as a redirect."),
			toggle("acme", "Get a certificate by ACME", "From Let's Encrypt unless you say. This accepts the authority's terms, and needs port 443."),
			toggle("proxy", "Or leave the certificate to a proxy in front", "For a certificate from files, use the command line."),
			flag("devices", "Devices for each person", "5 unless you say."),
			flag("listen", "Listen at", "The address's port unless you say, or 127.0.0.1:6111 behind a proxy.").rare(),
			flag("endpoint", "Devices connect to", "This machine's public name, with or without a UDP port. That of the page unless you say.").rare(),
			flag("acme-directory", "Another authority's directory", "").rare(),
		}, About: "People sign in there, and add their own phones and laptops. This machine is their gateway, and sees their traffic."},
		{command: "portal off", Title: "Close the self-service page", Verb: "Close it", back: "people", local: true,
			cuts: says("Nobody can add, renew or remove a device there. Devices keep their access until their sign-ins end.")},
		{command: "sso trust", Title: "Let workloads join by token", Verb: "Trust", back: "people", Fields: []field{
			flag("issuer", "Issuer", "The https address of the platform's OpenID issuer.").required(), flag("audience", "Audience", "").required(),
			{Name: "claim", Label: "Claims", Hint: "NAME=VALUE, one to a line. A token needs them all.", Kind: linesField, Required: true},
			tagsField().required(), forceField(),
		}, About: "A CI job or a pod then joins with its platform's token, as an ephemeral member."},
	}
}

func adminActions() []*action {
	return []*action{
		{command: "admins add", Title: "Add an admin", Verb: "Add admin", back: "admins", Fields: []field{
			argument("name", "Machine", ""),
			{Name: "only", Label: "May", Choices: []choice{{"", "Change anything in the session"}, {"admit", "Only admit machines"}}}, forceField(),
		}},
		{command: "admins remove", Title: "Remove an admin", Verb: "Remove admin", back: "admins", Fields: []field{
			given("name", "Machine"), flag("undo-removals", "Bring back the machines that it removed in the last", "Such as 12h, if it was stolen."),
		}, cuts: says("Its key can never be an admin's again, and its open invites stop working. It stays a member.")},
		{command: "admins silence", Title: "When no admin is heard", Verb: "Save", back: "admins", Fields: []field{
			argument("after", "Warn after", "Such as 7d."),
			toggle("strict", "Then deny all traffic", "A machine that hears from no admin for that long is cut off."), forceField(),
		}},
	}
}

func routeActions() []*action {
	route, router := given("route", "Route"), given("name", "Machine")
	routes := argument("route", "Networks", "Such as 192.168.1.0/24, parted by spaces; or the word exit.").several()
	via := router
	via.before = "via"
	return []*action{
		{command: "routes approve", Title: "Approve a route", Verb: "Approve", back: "routes", Fields: []field{router, route},
			About: "The machine can read and change what it carries.", warns: warningsOfApproval},
		{command: "routes approve", id: "routes approve ahead", Title: "Approve a route before it is offered", Verb: "Approve", back: "routes", Fields: []field{
			argument("name", "Machine", ""), routes, toggle("standby", "It stands by for another router on the same LAN", ""),
		}},
		{command: "routes revoke", Title: "Revoke a route", Verb: "Revoke", back: "routes", Fields: []field{router, route}, cuts: cutsOfRoute},
		{command: "routes offer", Title: "Offer a route from this machine", Verb: "Offer", back: "routes", local: true, Fields: []field{
			routes, toggle("no-nat", "Keep source addresses", "The network can then open connections too. Its gateway needs a static route."),
			flag("as", "Show it to members as", "Another prefix of the same size, where two sites share addresses.").rare(),
		}},
		{command: "routes withdraw", Title: "Withdraw a route", Verb: "Withdraw", back: "routes", local: true, Fields: []field{route}, cuts: cutsOfRoute},
		{command: "routes ignore", Title: "Ignore a route on this machine", Verb: "Ignore", back: "routes", local: true, Fields: []field{route},
			cuts: says("This machine no longer reaches that network through the tunnel.")},
		{command: "routes use", Title: "Always use this router", Verb: "Use it", back: "routes", local: true, Fields: []field{route, via},
			About: "It wins over other routers, and over a local network with the same addresses."},
		{command: "routes reset", Title: "Undo a choice of route", Verb: "Undo", back: "routes", local: true, Fields: []field{route}},
		{command: "exit-node", Title: "Choose an exit node", Verb: "Choose", back: "routes", local: true, Fields: []field{
			argument("name", "Exit node", "A machine's name, auto for the nearest, or off."),
		}, About: "All of this machine's internet traffic goes through it, and is blocked while it is away."},
	}
}

func networkActions() []*action {
	return []*action{
		{command: "dns add", Title: "Add a record", Verb: "Save", back: "dns", Fields: []field{
			argument("name", "Name", "Such as wiki, or *.apps for a wildcard."),
			argument("targets", "Leads to", "Machines' names, tag:NAME or addresses, parted by spaces.").several(), forceField(),
		}},
		{command: "dns forward", Title: "Send a domain to a name server", Verb: "Save", back: "dns", Fields: []field{
			argument("name", "Domain", "Such as corp.example, or a network for its reverse zone."),
			argument("targets", "Name servers", "Addresses or machines' names, parted by spaces.").several(), forceField(),
		}},
		{command: "dns remove", Title: "Remove a name", Verb: "Remove", back: "dns", Fields: []field{given("name", "Name")},
			cuts: says("No member can look it up any more.")},
		{command: "dns domain", Title: "Change the session's domain", Verb: "Change domain", back: "dns", Fields: []field{
			argument("domain", "Domain", "Such as vpn.example.org."), forceField(),
		}, cuts: says("Bookmarks and settings that name machines under the present domain may stop working.")},
		{command: "servers add", Title: "Add a server", Verb: "Add server", back: "servers", Fields: []field{
			argument("locator", "Locator", "What `tunneld rendezvous` printed on that machine."),
		}},
		{command: "servers remove", Title: "Remove a server", Verb: "Remove", back: "servers", Fields: []field{given("server", "Server")},
			cuts: says("Machines that are relayed through it lose each other until they find another.", "Invites that name only this server stop working.")},
		{command: "relays add", Title: "Make a machine a relay", Verb: "Add relay", back: "servers", Fields: []field{
			argument("name", "Machine", "One that stays on, with a public address or a forwarded UDP port."),
		}, About: "It passes on the traffic of machines that cannot talk directly, and cannot read it."},
		{command: "relays remove", Title: "Remove a relay", Verb: "Remove relay", back: "servers", Fields: []field{given("name", "Machine")},
			cuts: says("Machines that are relayed through it lose each other until they find another. It stays a member.")},
	}
}

// ownActions change this machine. The operator may open a console, so none is for an owner alone.
func ownActions() []*action {
	all := []*action{
		{command: "up", Title: "Turn the tunnel on", Verb: "Turn on", back: "this", local: true},
		{command: "down", Title: "Turn the tunnel off", Verb: "Turn off", back: "this", local: true,
			cuts: says("Every connection through the tunnel ends, including SSH and this page if they use it.", "So do the routes and guests that this machine serves.")},
	}
	for _, option := range settings.All {
		value := flag(option.Name, option.Name, strings.ReplaceAll(option.Usage, "`", "")).required()
		if option.Switch {
			value.Choices = []choice{{"true", "On"}, {"false", "Off"}}
		}
		if !option.OwnerOnly {
			all = append(all, &action{command: "set", id: "set " + option.Name, Title: "Change a setting", Verb: "Save", back: "this", local: true, Fields: []field{value}})
		}
	}
	return all
}
