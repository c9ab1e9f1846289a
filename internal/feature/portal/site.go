package portal

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/acme"
	"golang.org/x/net/netutil"

	"tunneld/internal/base/task"
	"tunneld/internal/base/web"
	"tunneld/internal/session/store"
)

// tendEvery is how often a site tries its port again, and looks at its certificate.
const tendEvery = 5 * time.Second

// A site is the page under one set of settings.
type site struct {
	store.Portal
	cfg     Config
	tasks   *task.Group
	server  *http.Server
	acme    *acmeClient // nil unless the certificate comes that way
	settled chan struct{}

	listening atomic.Bool
	cert      atomic.Pointer[tls.Certificate]
	trouble   atomic.Pointer[error]
}

type siteState struct {
	serving bool
	expires time.Time // the certificate
	trouble error
}

func startSite(cfg Config, settings store.Portal) *site {
	s := &site{Portal: settings, cfg: cfg, tasks: task.NewGroup(cfg.Tasks.Context()), settled: make(chan struct{})}
	s.server = web.NewServer(newPages(cfg, settings), cfg.Log)
	s.server.BaseContext = func(net.Listener) context.Context { return s.tasks.Context() }
	if s.ACME != "" {
		s.acme = &acmeClient{directory: s.ACME, name: hostnameOf(settings), http: cfg.HTTP, store: cfg.Store}
	}
	s.tasks.Go(func(ctx context.Context) {
		s.tend(ctx)
		close(s.settled)
		for task.Sleep(ctx, tendEvery) {
			s.tend(ctx)
		}
	})
	return s
}

// stop does nothing to a nil site.
func (s *site) stop() {
	if s != nil {
		s.server.Close()
		s.tasks.Stop()
	}
}

// settle waits for the first attempt at serving, and says why it failed.
func (s *site) settle(ctx context.Context) error {
	select {
	case <-s.settled:
		if now := s.state(); !now.serving {
			return now.trouble
		}
		return nil
	case <-s.tasks.Context().Done():
		return errors.New("the tunnel went down")
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *site) state() (now siteState) {
	if cert := s.cert.Load(); cert != nil {
		now.expires = cert.Leaf.NotAfter
	}
	if trouble := s.trouble.Load(); trouble != nil {
		now.trouble = *trouble
	}
	now.serving = s.listening.Load() && (s.Proxy || time.Now().Before(now.expires))
	return now
}

func (s *site) tend(ctx context.Context) {
	err := s.listen()
	if err == nil && !s.Proxy {
		err = s.renew(ctx)
	}
	if err != nil && s.state().trouble == nil && ctx.Err() == nil {
		s.cfg.Log.Warn("trouble with the self-service page", "err", err)
	}
	s.trouble.Store(&err)
}

func (s *site) listen() error {
	if s.listening.Load() {
		return nil
	}
	listener, err := s.cfg.Listen(s.Listen)
	if err != nil {
		return fmt.Errorf("it cannot listen at %s (%w); free the port, or name another with --listen", s.Listen, err)
	}
	served := listener
	if !s.Proxy {
		served = &fairListener{Listener: listener}
	}
	if served = netutil.LimitListener(served, maxConns); !s.Proxy {
		served = tls.NewListener(served, &tls.Config{NextProtos: []string{"http/1.1", acme.ALPNProto}, GetCertificate: s.certificate})
	}
	s.listening.Store(true)
	context.AfterFunc(s.tasks.Context(), func() { listener.Close() }) // in case it is never served
	s.tasks.Go(func(context.Context) {
		defer s.listening.Store(false)
		_ = s.server.Serve(served) // until it is closed; or else the next tending listens anew
	})
	return nil
}

// renew keeps the certificate that it has, unless it gets another.
func (s *site) renew(ctx context.Context) error {
	if s.acme != nil {
		return s.acme.renew(ctx, &s.cert)
	}
	cert, err := readCertificate(s.CertFile, s.KeyFile, hostnameOf(s.Portal))
	if err != nil {
		return err
	}
	if s.cert.Store(cert); remains(cert) < 1.0/10 {
		return fmt.Errorf("nothing has renewed %s", s.CertFile)
	}
	return nil
}

func (s *site) certificate(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	cert := s.cert.Load()
	if s.acme != nil && slices.Equal(hello.SupportedProtos, []string{acme.ALPNProto}) {
		cert = s.acme.challenge.Load()
	}
	if cert == nil {
		return nil, errors.New("there is no certificate yet")
	}
	return cert, nil
}
