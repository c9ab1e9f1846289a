package store

import "net/netip"

// A Proxy is where the proxy is served, and the password that it asks for.
type Proxy struct {
	Address  netip.AddrPort `json:"address"`
	Password string         `json:"password"`
}

// Proxy returns the stored proxy, which is zero if there is none.
func (p *Prefs) Proxy() Proxy {
	if p.Socks.IsValid() {
		return Proxy{Address: p.Socks}
	}
	return p.GuardedSocks
}

// SetProxy replaces it.
func (p *Prefs) SetProxy(proxy Proxy) {
	if p.Socks, p.GuardedSocks = proxy.Address, (Proxy{}); proxy.Address.IsValid() && proxy.Password != "" {
		p.Socks, p.GuardedSocks = netip.AddrPort{}, proxy
	}
}
