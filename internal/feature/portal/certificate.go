package portal

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/acme"

	"tunneld/internal/session/store"
)

const (
	maxPEM      = 1 << 20
	acmeTimeout = 90 * time.Second
	// acmeRetry keeps within the five failures an hour that Let's Encrypt allows.
	acmeRetry = 15 * time.Minute
)

// remains returns the share of a certificate's life that is left.
func remains(cert *tls.Certificate) float64 {
	return float64(time.Until(cert.Leaf.NotAfter)) / float64(cert.Leaf.NotAfter.Sub(cert.Leaf.NotBefore))
}

func readCertificate(certFile, keyFile, name string) (*tls.Certificate, error) {
	for _, file := range []string{certFile, keyFile} {
		if info, err := os.Stat(file); err != nil {
			return nil, fmt.Errorf("the daemon cannot read the certificate: %w", err)
		} else if !info.Mode().IsRegular() || info.Size() > maxPEM {
			return nil, fmt.Errorf("%s is not a file of at most %d MiB", file, maxPEM>>20)
		}
	}
	cert, err := tls.LoadX509KeyPair(certFile, keyFile)
	if err == nil {
		err = fits(&cert, name)
	}
	if err != nil {
		return nil, fmt.Errorf("%s and %s are not a certificate for the page and its key, in PEM: %w", certFile, keyFile, err)
	}
	return &cert, nil
}

func fits(cert *tls.Certificate, name string) error {
	if time.Now().After(cert.Leaf.NotAfter) {
		return fmt.Errorf("it ended on %s", cert.Leaf.NotAfter.Local().Format(time.DateTime))
	}
	return cert.Leaf.VerifyHostname(name)
}

// An acmeClient proves a name by the challenge tls-alpn-01, which needs no port but the page's.
// Package autocert would hide why that failed, and cannot be stopped.
type acmeClient struct {
	directory, name string
	http            *http.Client
	store           *store.Store
	challenge       atomic.Pointer[tls.Certificate] // while one is open

	failure error
	retry   time.Time
}

// renew sees that cert has a third of its life left, by the store or else by the authority.
func (a *acmeClient) renew(ctx context.Context, cert *atomic.Pointer[tls.Certificate]) error {
	due := func() bool { return cert.Load() == nil || remains(cert.Load()) < 1.0/3 }
	if !due() || time.Now().Before(a.retry) {
		return a.failure
	}
	kept, err := a.store.ACME()
	if err != nil {
		return err
	}
	if kept.Directory != a.directory {
		kept = store.ACME{Directory: a.directory}
	}
	if stored, err := a.parse(kept); err == nil && cert.Load() == nil {
		if cert.Store(stored); !due() {
			return nil
		}
	}
	a.retry, a.failure = time.Now().Add(acmeRetry), nil
	fresh, err := a.obtain(ctx, kept)
	if fresh != nil {
		cert.Store(fresh)
	}
	if err != nil {
		a.failure = fmt.Errorf("%s gave no certificate (%w); it must reach this machine at port 443 of %s", a.directory, err, a.name)
	}
	return a.failure
}

func (a *acmeClient) parse(kept store.ACME) (*tls.Certificate, error) {
	key, err := x509.ParseECPrivateKey(kept.Key)
	if err != nil || len(kept.Chain) == 0 {
		return nil, errors.New("there is no certificate")
	}
	cert := &tls.Certificate{Certificate: kept.Chain, PrivateKey: key}
	if cert.Leaf, err = x509.ParseCertificate(kept.Chain[0]); err != nil {
		return nil, err
	}
	return cert, fits(cert, a.name)
}

// obtain stores the certificate that it returns.
func (a *acmeClient) obtain(ctx context.Context, kept store.ACME) (*tls.Certificate, error) {
	ctx, cancel := context.WithTimeout(ctx, acmeTimeout)
	defer cancel()
	account, err := x509.ParseECPrivateKey(kept.AccountKey)
	if err != nil {
		account, kept.AccountKey = newKey()
	}
	client := &acme.Client{Key: account, DirectoryURL: a.directory, HTTPClient: a.http, UserAgent: "tunneld"}
	if _, err := client.Register(ctx, new(acme.Account), acme.AcceptTOS); err != nil && !errors.Is(err, acme.ErrAccountAlreadyExists) {
		return nil, err
	}
	order, err := client.AuthorizeOrder(ctx, acme.DomainIDs(a.name))
	if err != nil {
		return nil, err
	}
	for _, authorization := range order.AuthzURLs {
		if err := a.prove(ctx, client, authorization); err != nil {
			return nil, err
		}
	}
	if _, err := client.WaitOrder(ctx, order.URI); err != nil {
		return nil, err
	}
	key, encoded := newKey()
	request, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{DNSNames: []string{a.name}}, key)
	if err != nil {
		return nil, err
	}
	kept.Key = encoded
	if kept.Chain, _, err = client.CreateCertFromOrder(ctx, order, request, true); err != nil {
		return nil, err
	}
	cert, err := a.parse(kept)
	if err != nil {
		return nil, err
	}
	return cert, a.store.SetACME(kept)
}

func (a *acmeClient) prove(ctx context.Context, client *acme.Client, url string) error {
	authorization, err := client.GetAuthorization(ctx, url)
	if err != nil || authorization.Status == acme.StatusValid {
		return err
	}
	i := slices.IndexFunc(authorization.Challenges, func(c *acme.Challenge) bool { return c.Type == "tls-alpn-01" })
	if i < 0 {
		return errors.New("it does not offer the challenge tls-alpn-01")
	}
	proof, err := client.TLSALPN01ChallengeCert(authorization.Challenges[i].Token, a.name)
	if err != nil {
		return err
	}
	a.challenge.Store(&proof)
	defer a.challenge.Store(nil)
	if _, err := client.Accept(ctx, authorization.Challenges[i]); err != nil {
		return err
	}
	_, err = client.WaitAuthorization(ctx, url)
	return err
}

func newKey() (*ecdsa.PrivateKey, []byte) {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader) // neither fails with this curve
	encoded, _ := x509.MarshalECPrivateKey(key)
	return key, encoded
}
