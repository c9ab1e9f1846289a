package portal

import (
	"fmt"
	"html/template"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"tunneld/identity"
	"tunneld/internal/base/web"
	"tunneld/internal/session/ledger"
	"tunneld/internal/session/roster"
)

// maxOwnerPart is how much of its owner's address a device's name begins with, in characters.
const maxOwnerPart = 24

var (
	errNoDevice = refusal{http.StatusNotFound, "You have no such device. It may have been removed."}
	errNoName   = refusal{http.StatusBadRequest, "Give the device a name with a letter from a to z or a digit in it, such as phone."}
)

type device struct {
	ID     identity.ID
	Name   string
	IPv4   netip.Addr
	Ends   time.Time
	Online bool
	Lapsed bool // and renewing it helps
	Held   bool // by an admin, so it does not
}

type deviceList struct {
	Done     string
	Devices  []device
	Limit    int
	Exit     string
	Networks []netip.Prefix
}

// A profile is shown once.
type profile struct {
	roster.Member
	Text     string
	QR, File template.URL // QR is empty if the text is too long for one
	Exit     string
	NoExit   bool // although it was asked for
}

func (p *pages) devicesOf(s *session) []roster.Member {
	return p.Roster.Current().Devices(p.Roster.Self(), s.person.Subject)
}

// exit returns the name of the member by which this gateway's guests reach the internet, or "".
func (p *pages) exit() string {
	r := p.Roster.Current()
	chosen, _ := r.Member(p.Exit())
	for _, m := range []roster.Member{ledger.Me(p.Roster), chosen} {
		if r.Routes(m).Exit {
			return m.Name
		}
	}
	return ""
}

func (p *pages) home(v visit) error {
	if v.session == nil {
		p.show(v, http.StatusOK, "welcome", nil)
		return nil
	}
	r, online, now := p.Roster.Current(), p.Gateway.Online(), time.Now()
	list := deviceList{Done: v.session.swapNote(""), Limit: p.settings.Devices, Exit: p.exit(), Networks: r.Reachable()}
	for _, m := range p.devicesOf(v.session) {
		lapsed := !m.Overstayed(now) && (m.Person.Ended || !now.Before(m.Person.Expires))
		list.Devices = append(list.Devices, device{m.ID, m.Name, m.IPv4, m.Ends(), online[m.ID], lapsed, !lapsed && !r.Active(m.ID, now)})
	}
	p.show(v, http.StatusOK, "devices", list)
	return nil
}

// deviceName begins with the owner, so that nobody takes a name that people would trust, such as wiki.
// The roster makes a label of it, and would take a dot for the start of a domain.
func deviceName(owner roster.Person, wish string) (string, error) {
	label := func(text string) string {
		text = strings.NewReplacer("'", "", "’", "").Replace(strings.ToLower(text))
		return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return (r < 'a' || r > 'z') && (r < '0' || r > '9') }), "-")
	}
	local, _, _ := strings.Cut(owner.User, "@")
	if local = label(local); local == "" {
		local = "guest"
	}
	if label(wish) == "" {
		return "", errNoName
	}
	return fmt.Sprintf("%.*s-%s", maxOwnerPart, local, label(wish)), nil
}

func (p *pages) add(v visit) error {
	name, err := deviceName(v.session.person, v.PostFormValue("name"))
	if err != nil {
		return err
	}
	added, err := p.admit(v, name, v.PostFormValue("exit") != "")
	if err != nil {
		return err
	}
	added.File = web.Download(added.Text)
	added.QR, _ = web.QR(added.Text) // the file will do
	p.show(v, http.StatusOK, "profile", added)
	return nil
}

func (p *pages) admit(v visit, name string, wantsExit bool) (added profile, err error) {
	p.adding.Lock()
	defer p.adding.Unlock()
	if len(p.devicesOf(v.session)) >= p.settings.Devices {
		return added, refusal{http.StatusConflict, "You have as many devices as one person may. Remove one, and try again."}
	}
	exit, exits := p.exit(), false
	added.Text, exits, err = p.Gateway.AddDevice(v.Context(), p.settings.Endpoint, wantsExit && exit != "", func(key [32]byte) (_ roster.Member, err error) {
		added.Member, err = v.session.Add(name, key)
		return added.Member, err
	})
	if added.NoExit = wantsExit && !exits; exits {
		added.Exit = exit
	}
	return added, err
}

// own returns the device that a request names.
func (p *pages) own(v visit) (roster.Member, error) {
	if v.session == nil {
		return roster.Member{}, errSignedOut
	}
	for _, m := range p.devicesOf(v.session) {
		if m.ID.String() == v.FormValue("id") {
			return m, nil
		}
	}
	return roster.Member{}, errNoDevice
}

func (p *pages) renew(v visit) error {
	return p.act(v, v.session.Renew, "%s is renewed. Its settings stay as they are.")
}

func (p *pages) remove(v visit) error {
	return p.act(v, v.session.Remove, "%s is removed. You can delete its tunnel in the WireGuard app.")
}

func (p *pages) act(v visit, do func(identity.ID) error, done string) error {
	m, err := p.own(v)
	if err == nil {
		err = do(m.ID)
	}
	if err != nil {
		return err
	}
	v.session.swapNote(fmt.Sprintf(done, m.Name))
	return v.goHome()
}

func (p *pages) confirmRemoval(v visit) error {
	m, err := p.own(v)
	if err == nil {
		p.show(v, http.StatusOK, "remove", m)
	}
	return err
}
