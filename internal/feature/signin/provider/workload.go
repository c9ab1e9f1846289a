package provider

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Workload is a job or a pod, as its platform's token names it.
type Workload struct {
	Subject string
	// Hash is of the token's claims alone, so no other encoding or signature
	// makes a spent token look new.
	Hash    [32]byte
	Expires time.Time // from which the token is refused
}

// Workloads verifies tokens, and remembers their issuers' keys. The zero value
// is ready, and safe for concurrent use.
type Workloads struct {
	HTTP *http.Client // nil for the default

	mu      sync.Mutex
	issuers map[string]knownIssuer
}

type knownIssuer struct {
	keys  *keys
	until time.Time
}

// Verify checks that issuer signed token for audience, and that each claim in
// want has exactly that value, or is a list that holds it. A name may be a
// path, such as "kubernetes.io.namespace".
func (w *Workloads) Verify(ctx context.Context, issuer, audience string, want map[string]string, token string) (Workload, error) {
	token = strings.TrimSpace(token)
	t, err := parseToken(token, issuer, audience)
	if err != nil {
		return Workload{}, err
	}
	keys, err := w.keysOf(ctx, issuer)
	if err != nil {
		return Workload{}, err
	}
	if err := keys.verify(ctx, token); err != nil {
		return Workload{}, err
	}
	if len(want) == 0 {
		return Workload{}, fmt.Errorf("%w: a trust that names none admits nobody", ErrClaim)
	}
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if got := t.claims.list(name); !slices.Contains(got, want[name]) {
			return Workload{}, fmt.Errorf("%w: its %q is %.200q, not %q", ErrClaim, name, strings.Join(got, ", "), want[name])
		}
	}
	return Workload{Subject: t.Subject, Hash: sha256.Sum256(t.payload), Expires: t.Expiry.Time()}, nil
}

// CheckIssuer reports whether issuer answers, and says where its keys are.
func (w *Workloads) CheckIssuer(ctx context.Context, issuer string) error {
	_, err := w.keysOf(ctx, issuer)
	return err
}

func (w *Workloads) keysOf(ctx context.Context, issuer string) (*keys, error) {
	w.mu.Lock()
	maps.DeleteFunc(w.issuers, func(_ string, k knownIssuer) bool { return time.Now().After(k.until) })
	known, ok := w.issuers[issuer]
	w.mu.Unlock()
	if ok {
		return known.keys, nil
	}

	client := bounded(w.HTTP)
	_, meta, err := discover(ctx, client, issuer)
	if err != nil {
		return nil, err
	}
	known = knownIssuer{newKeys(client, meta.Keys), time.Now().Add(keysLast)}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.issuers == nil {
		w.issuers = map[string]knownIssuer{}
	}
	w.issuers[issuer] = known
	return known.keys, nil
}
