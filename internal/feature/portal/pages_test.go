package portal

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/session/roster"
	"tunneld/internal/session/store"
)

const ann, bob = "ann@example.com", "bob@example.com"

func simulate(t *testing.T, scenario func(*testing.T, *company)) {
	synctest.Test(t, func(t *testing.T) { scenario(t, newCompany(t)) })
}

func TestAPersonLooksAfterTheirOwnDevicesAlone(t *testing.T) {
	simulate(t, func(t *testing.T, c *company) {
		a, b := c.signedIn(ann), c.signedIn(bob)
		form := a.form("name", "My Phone")
		assert.Contains(t, a.do(http.MethodPost, "/add", form).Body.String(), secret)
		again := a.do(http.MethodPost, "/add", form)
		assert.Equal(t, http.StatusConflict, again.Code, "a reload")
		assert.NotContains(t, again.Body.String()+a.home(), secret)
		assert.Contains(t, a.home(), "sees their traffic")

		id := c.idOf("ann-my-phone")
		assert.NotContains(t, b.home(), "ann-my-phone")
		for _, answer := range []*httptest.ResponseRecorder{
			b.get("/remove?id=" + id), b.post("/remove", "id", id), b.post("/renew", "id", id), a.post("/remove", "id", c.idOf("host")),
		} {
			assert.Equal(t, http.StatusNotFound, answer.Code)
		}

		time.Sleep(time.Hour)
		assert.Equal(t, http.StatusForbidden, a.do(http.MethodPost, "/add", form).Code, "the session is over")
		a = c.signedIn(ann)
		assert.Contains(t, a.home(), "needs renewing")
		a.post("/renew", "id", id)
		assert.NotContains(t, a.home(), "needs renewing")
		a.post("/remove", "id", id)
		assert.Contains(t, a.home(), "You have no device yet")
		a.do(http.MethodPost, "/sign-out", nil)
		assert.NotContains(t, a.home(), ann)
	})
}

func TestASignInIsFinishedOnceAndByItsOwnBrowser(t *testing.T) {
	simulate(t, func(t *testing.T, c *company) {
		a, b := c.browser(), c.browser()
		callback := a.begin(ann)
		assert.Equal(t, http.StatusBadRequest, b.get(callback).Code)
		bobs := b.begin(bob)
		assert.Equal(t, http.StatusBadRequest, b.get(callback).Code)
		assert.Equal(t, http.StatusSeeOther, b.get(bobs).Code, "a stray link spoilt it")
		assert.Equal(t, http.StatusSeeOther, a.get(callback).Code)
		assert.Equal(t, http.StatusBadRequest, a.get(callback).Code)
		assert.Equal(t, http.StatusForbidden, b.get(b.begin("")).Code)
		callback = b.begin(bob)
		time.Sleep(attemptLife + time.Second)
		assert.Equal(t, http.StatusBadRequest, b.get(callback).Code)
		for _, cookie := range a.cookies {
			assert.True(t, cookie.Secure && cookie.HttpOnly && strings.HasPrefix(cookie.Name, "__Host-"))
		}
	})
}

func TestOtherSitesAndOtherNamesAreRefused(t *testing.T) {
	simulate(t, func(t *testing.T, c *company) {
		a := c.signedIn(ann)
		form := a.form("name", "phone")
		a.header.Set("Sec-Fetch-Site", "same-site")
		assert.Equal(t, http.StatusForbidden, a.do(http.MethodPost, "/add", form).Code)
		assert.Equal(t, http.StatusMisdirectedRequest, a.get(".example.org/").Code)
		assert.Contains(t, a.get("/").Header().Get("Content-Security-Policy"), "frame-ancestors 'none'")
		assert.Equal(t, 1, c.Host.Roster.Current().Len())
	})
}

func TestTextStaysTextAndCausesStayInside(t *testing.T) {
	simulate(t, func(t *testing.T, c *company) {
		const markup = `<b/onclick="x">`
		a, stranger := c.signedIn(markup+ann), c.browser()
		for _, page := range []string{a.post("/add", "name", markup).Body.String(), a.home(), stranger.get(stranger.begin(markup)).Body.String()} {
			assert.NotContains(t, page, markup)
			assert.Contains(t, page, "&lt;b/onclick")
		}
		c.broken = true
		answer := a.post("/add", "name", "phone")
		assert.Equal(t, http.StatusServiceUnavailable, answer.Code)
		assert.NotContains(t, answer.Body.String(), "/srv")
	})
}

func TestADeviceIsNamedAfterItsOwner(t *testing.T) {
	for want, given := range map[string][2]string{
		"ann-lee-work-pc": {"ann.lee@example.com", " Work.PC "}, "guest-wiki": {"", "wiki"}, "": {ann, "телефон"},
		"oneil-kids-ipad": {"o'neil@example.com", "Kid’s iPad"},
	} {
		name, err := deviceName(roster.Person{User: given[0]}, given[1])
		assert.Equal(t, want, name)
		assert.Equal(t, want == "", err != nil)
	}
}

func TestDevicesAndFormsAreBounded(t *testing.T) {
	simulate(t, func(t *testing.T, c *company) {
		a := c.signedIn(ann)
		assert.Equal(t, http.StatusConflict, a.post("/add", "name", strings.Repeat("a", maxForm)).Code)
		for _, want := range []int{http.StatusOK, http.StatusOK, http.StatusConflict} {
			assert.Equal(t, want, a.post("/add", "name", "phone").Code)
		}
		assert.Equal(t, http.StatusOK, c.signedIn(bob).post("/add", "name", "phone").Code)
	})
}

func TestRatesAreBounded(t *testing.T) {
	simulate(t, func(t *testing.T, c *company) {
		c.handler = newPages(c.cfg, store.Portal{URL: address, Devices: 1, Proxy: true})
		allowed := func(ask func(try int) *httptest.ResponseRecorder) (tries int) {
			for ask(tries).Code != http.StatusTooManyRequests {
				tries++
				require.Less(t, tries, 1000)
			}
			return tries
		}
		b := c.browser()
		assert.Equal(t, requestBurst, allowed(func(try int) *httptest.ResponseRecorder {
			b.header.Set("X-Forwarded-For", fmt.Sprintf("192.0.2.%d, 2001:db8::%[1]d", try))
			return b.get("/")
		}))
		b.header.Set("X-Forwarded-For", "2001:db8:1::1")
		assert.Equal(t, signInBurst, allowed(func(int) *httptest.ResponseRecorder { return b.get("/sign-in") }))
		a := c.signedIn(ann)
		assert.Equal(t, personBurst-1, allowed(func(int) *httptest.ResponseRecorder { return a.post("/add", "name", "phone") }))
	})
}

func TestOnlyAProxyNamesTheParty(t *testing.T) {
	r := httptest.NewRequest(http.MethodGet, address, nil)
	direct := partyOf(r, true)
	r.Header.Set("X-Forwarded-For", "198.51.100.1")
	assert.Equal(t, direct, partyOf(r, false))
	named := partyOf(r, true)
	assert.NotEqual(t, direct, named)
	r.Header.Set("X-Forwarded-For", "198.51.100.1:50000")
	assert.Equal(t, named, partyOf(r, true))
}

func TestAJarIsBounded(t *testing.T) {
	j := newJar[int]("test", time.Hour, 3)
	for i := range 10 {
		j.put(httptest.NewRecorder(), i)
	}
	assert.Len(t, j.held, 3)
	assert.Equal(t, 7, j.held[j.order[0]].value)
}

func TestOnePartyCannotHoldEveryConnection(t *testing.T) {
	plain, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	listener, accepted := &fairListener{Listener: plain}, make(chan net.Conn, maxConnsOfParty)
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			accepted <- conn
		}
	}()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", plain.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	for range maxConnsOfParty {
		dial()
	}
	_, err = dial().Read(make([]byte, 1))
	require.Error(t, err)
	require.NoError(t, (<-accepted).Close())
	dial()
	for range maxConnsOfParty {
		require.NoError(t, (<-accepted).Close())
	}
}
