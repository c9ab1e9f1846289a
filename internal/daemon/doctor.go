package daemon

import (
	"context"
	"slices"
	"time"

	"tunneld/identity"
	"tunneld/internal/api"
	"tunneld/internal/feature/doctor"
	"tunneld/internal/feature/status"
	"tunneld/internal/node"
	"tunneld/internal/session/roster"
)

const (
	examTimeout = 6 * time.Second
	// examLife is how long a node's findings are reused. Any user may ask for
	// them, and each examination takes entries in the router's table.
	examLife = 5 * time.Second
)

// An exam is the last examination of a node.
type exam struct {
	node     *node.Node
	ended    time.Time
	findings []doctor.Finding
}

// doctor returns the handler of api.Doctor.
func (d *daemon) doctor() handler[api.None, api.Diagnosis] {
	latest := make(chan exam, 1) // empty while one is under way
	latest <- exam{}
	return func(ctx context.Context, _ api.None) (api.Diagnosis, error) {
		now := d.current()
		state, err := d.checkState(now)
		if err != nil {
			return api.Diagnosis{}, err
		}
		var last exam
		select {
		case last = <-latest:
			defer func() { latest <- last }()
		case <-ctx.Done():
			return api.Diagnosis{}, ctx.Err()
		}
		if last.node != now.node || time.Since(last.ended) > examLife {
			last = examine(ctx, now.node)
		}
		if waiting := d.setUp.waiting(now.node != nil); waiting != nil {
			state = doctor.Fail(doctor.TopicDaemon, "Put that right, and the daemon goes on by itself.", "The set-up does not hold yet: %s.", waiting)
		}
		addresses := doctor.Addresses(d.Machine.Network.Addrs())
		return status.Diagnosis(slices.Concat([]doctor.Finding{state}, addresses, last.findings, adviseAdmin(now.node), d.checkConsole(ctx))), nil
	}
}

// examine goes on if its caller hangs up, since the next will use the result.
func examine(ctx context.Context, n *node.Node) exam {
	if n == nil {
		return exam{}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), examTimeout)
	defer cancel()
	findings := n.Examine(ctx)
	return exam{n, time.Now(), findings}
}

// From these sizes on, a session is advised to have a recovery key, and to be at level 2.
const (
	manyMembers  = 10
	manyRemovals = 1000
)

func adviseAdmin(n *node.Node) []doctor.Finding {
	if n == nil {
		return nil
	}
	return sessionAdvice(n.Roster.Current(), n.Roster.Self())
}

// sessionAdvice is for a full admin, since nobody else can act on it.
func sessionAdvice(r *roster.Roster, self identity.ID) (findings []doctor.Finding) {
	if r.Role(self) != roster.RoleFull {
		return nil
	}
	if _, ok := r.RecoveryKey(); !ok && r.Len() >= manyMembers {
		findings = append(findings, doctor.Warn(doctor.TopicAdmins, makeRecoveryKey(r),
			"The session has %d members and no recovery key. If the host's key is stolen, all of them must join a new one.", r.Len()))
	}
	if r.Level() == roster.Level1 {
		if removals := len(slices.Collect(r.Removals())); removals > manyRemovals {
			findings = append(findings, doctor.Warn(doctor.TopicAdmins, "Run `sudo tunneld level 2`, which forgets old ones safely.",
				"The roster holds %d removals, and at level 1 it keeps them all until it is full.", removals))
		}
	}
	return findings
}

func (d *daemon) checkState(now phase) (doctor.Finding, error) {
	const topic, untested = doctor.TopicDaemon, "so UDP, NAT and servers were not tested"
	if now.node != nil {
		return doctor.OK(topic, "The tunnel is up on %s.", d.Interface), nil
	}
	const mend = "Put that right, then run `sudo tunneld up`."
	if now.trouble != nil {
		return doctor.Fail(topic, mend, "The tunnel cannot come up: %s.", now.trouble), nil
	}
	if err := d.Machine.CheckDevice(d.Interface); err != nil {
		return doctor.Fail(topic, mend, "The interface cannot be made: %s.", err), nil
	}
	key, stored, member, err := d.store.Membership()
	if member && d.removed(key.ID(), stored) {
		return doctor.Fail(topic, "Get a new invite and run `sudo tunneld up INVITE`, or forget the session with `sudo tunneld leave`.",
			"This machine was removed from the session, %s.", untested), err
	}
	if why := d.superseded(); why != nil {
		return doctor.Fail(topic, "Run the session's commands on the new host.", "This machine is no longer the host: %s.", why), err
	}
	if member {
		return doctor.Fail(topic, "Bring it up with `sudo tunneld up`.", "The tunnel is down, %s.", untested), err
	}
	return doctor.Fail(topic, "Host one with `sudo tunneld up --host`, or join one with `sudo tunneld up INVITE`.",
		"This machine is in no session, %s.", untested), err
}
