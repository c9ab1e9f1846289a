package api

import (
	"net/http"
	"time"
)

// The routes of the self-service page.
var (
	GetPortal   = Route[None, Portal]{http.MethodGet, "/v1/portal", Owner, 10 * time.Second}
	OpenPortal  = Route[PortalSettings, Portal]{http.MethodPost, "/v1/portal", Owner, 3 * time.Minute}
	ClosePortal = Route[None, Portal]{http.MethodPost, "/v1/portal/off", Owner, 30 * time.Second}
)

// TopicPortal is the topic of findings on the self-service page.
const TopicPortal Topic = "portal"

// PortalSettings say how the self-service page is served. They name one of ACME, CertFile and Proxy.
type PortalSettings struct {
	URL      string `json:"url"`      // https://HOST[:PORT], at which people open it
	Listen   string `json:"listen"`   // host:port; if empty, the URL's port, or loopback's 6111 behind a proxy
	Endpoint string `json:"endpoint"` // the host or host:port that devices call; the URL's host if empty
	Devices  int    `json:"devices"`  // for each person; 5 if zero

	ACME     string `json:"acme,omitempty"`      // the directory of an authority, whose terms this accepts
	CertFile string `json:"cert_file,omitempty"` // absolute, as is KeyFile
	KeyFile  string `json:"key_file,omitempty"`
	Proxy    bool   `json:"proxy,omitempty"` // one in front has the certificate, and sets X-Forwarded-For
}

// Portal describes this machine's self-service page. Its URL is empty if there is none.
type Portal struct {
	PortalSettings
	Serving     bool      `json:"serving"`
	Redirect    string    `json:"redirect,omitempty"` // which the provider must know
	CertExpires time.Time `json:"cert_expires,omitzero"`
	Notices     []string  `json:"notices,omitempty"`
}
