package policy

import "slices"

// firstEphemeralPort is where Linux starts to pick clients' ports. Other
// systems start higher.
const firstEphemeralPort = 32768

// track judges a packet of p by the flows in table, which is locked.
func (v *view) track(p *peer, table *flowTable, h *header, sender side) Reason {
	var key flowKey
	key.set(h, sender)
	f := table.get(&key)
	if f != nil && f.version == v.version && f.allowed && h.role == roleAny {
		v.saw(p, f, h, sender)
		return pass
	}
	ends, reason := v.locate(p, &key, sender)
	free := v.ignores(h) && ends[local].member != nil && ends[remote].member != nil
	switch {
	case reason != pass:
		return reason
	case free && (v.watcher == nil || h.role == roleError):
		return pass
	case h.role == roleError:
		return v.related(p, table, h, sender)
	case h.role == roleFragment:
		if !table.takeFragment(h, sender) && !free {
			return strayFragment
		}
		return pass
	case f == nil:
	case h.role == roleOpener && (f.opener != sender || h.protocol == protoTCP):
	case v.stillAllowed(p, &key, f):
		v.saw(p, f, h, sender)
		return pass
	case h.protocol == protoTCP:
		f.touch() // remembered, so that it is not taken up again the other way round
		if v.watcher != nil {
			(*v.watcher)(key.flow(f.opener, Verdict{}))
		}
		return revoked
	}
	return v.open(p, table, &key, ends, h, sender)
}

// saw notes a packet of an allowed flow.
func (v *view) saw(p *peer, f *flow, h *header, sender side) {
	f.saw(h, sender)
	if v.watcher != nil {
		v.charge(p, f, h, sender)
	}
}

// locate finds the ends of a flow, each of which must belong on its side.
func (v *view) locate(p *peer, key *flowKey, sender side) (ends [2]place, _ Reason) {
	var found [2]bool
	ends[remote], found[remote] = v.behind(p.Member, key.addr(remote))
	if p.Gateway == v.self.ID {
		ends[local], found[local] = v.anywhere(key.addr(local))
	} else {
		ends[local], found[local] = v.behind(v.self, key.addr(local))
	}
	for _, s := range [...]side{sender, sender.other()} {
		if !found[s] {
			return ends, misplaced(s, sender)
		}
	}
	return ends, pass
}

func (v *view) mayOpen(key *flowKey, ends [2]place, opener side) bool {
	return v.decide(ends[opener], ends[opener.other()], key.service(opener)).Allowed
}

// stillAllowed judges a flow anew if the rules have changed.
func (v *view) stillAllowed(p *peer, key *flowKey, f *flow) bool {
	if f.version != v.version {
		ends, reason := v.locate(p, key, f.opener)
		f.version, f.allowed = v.version, reason == pass && v.mayOpen(key, ends, f.opener)
		if !f.allowed {
			f.closeAccount()
		}
	}
	return f.allowed
}

func (v *view) open(p *peer, table *flowTable, key *flowKey, ends [2]place, h *header, sender side) Reason {
	opener := sender
	if h.fromServer() {
		opener = sender.other()
	}
	allowed := v.mayOpen(key, ends, opener)
	if !allowed && h.role != roleOpener && v.sharesSite(p, ends[local]) && v.mayOpen(key, ends, opener.other()) {
		// The flow may have begun by another router of the site.
		switch {
		case h.flags&tcpACK != 0: // like one fromServer, it opens no connection
			opener, allowed = opener.other(), true
		case sender == local: // the receiver knows whether it asked
			return pass
		}
	}
	switch {
	case allowed:
		opened := flow{key: *key, version: v.version, allowed: true, opener: opener, payer: sender}
		if v.watcher != nil {
			opened.account = table.flows[*key].passOn(opener)
		}
		if f := table.put(ends[opener].owner(), opened); f != nil {
			v.saw(p, f, h, sender)
		}
		return pass
	case h.role != roleOpener && table.evicted.miss(key) && v.mayOpen(key, ends, opener.other()):
		return evicted
	case !ends[sender].opens():
		return notAReply
	}
	return noRule
}

// fromServer reports whether a segment of a TCP connection that we do not know,
// as after a restart, comes from the end that accepted it. Such a segment may
// pass as a reply: it reaches only clients' ports, and it opens no connection,
// because a SYN is never a reply, not even on the flow that this one leaves.
func (h *header) fromServer() bool {
	return h.flags&tcpACK != 0 && h.srcPort < firstEphemeralPort && h.dstPort >= firstEphemeralPort
}

// related passes an ICMP error that returns to the sender of a packet of an
// open flow. It does not keep the flow alive.
func (v *view) related(p *peer, table *flowTable, h *header, sender side) Reason {
	var quoted header
	if quoted.readAddresses(h.payload) < 0 || quoted.readRest(h.payload, true) != pass || !slices.Equal(quoted.src(), h.dst()) {
		return unrelatedError
	}
	var key flowKey
	key.set(&quoted, sender.other())
	if f := table.flows[key]; f == nil || !v.stillAllowed(p, &key, f) {
		return unrelatedError
	}
	return pass
}
