package portmap

import (
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestServicesAreBounded(t *testing.T) {
	one := "<service><serviceType>urn:schemas-upnp-org:service:WANIPConnection:1</serviceType><controlURL>/c</controlURL></service>"
	all := "<root><device><serviceList>" + strings.Repeat(one, maxServices+1) + "</serviceList></device></root>"
	services, err := parseServices(strings.NewReader(all), new(url.URL))
	require.NoError(t, err)
	assert.Len(t, services, maxServices)
}
