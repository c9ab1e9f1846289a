//go:build unix

package main

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"tunneld/internal/api"
	"tunneld/internal/session/invite"
)

// filled returns the daemon's flags once it has read a file, variables and arguments.
func filled(t *testing.T, file string, env map[string]string, args ...string) (*pflag.FlagSet, error) {
	path := filepath.Join(t.TempDir(), "tunneld.toml")
	require.NoError(t, os.WriteFile(path, []byte(file), 0o600))
	a := &app{getenv: func(name string) string { return env[name] }, checkDevice: func(string) error { return nil }}
	for name, value := range env {
		a.environ = append(a.environ, name+"="+value)
	}
	cmd := a.daemonCommand()
	require.NoError(t, cmd.ParseFlags(append(args, "--config", path)))
	return cmd.Flags(), cmd.PreRunE(cmd, nil)
}

func TestAFlagBeatsAVariableWhichBeatsTheFile(t *testing.T) {
	credentials := t.TempDir()
	for _, name := range []string{"tunneld.invite", "tunneld.token"} {
		require.NoError(t, os.WriteFile(filepath.Join(credentials, name), []byte("secret"), 0o600))
	}
	flags, err := filled(t, "\ufeffname = 'file'\r\nexit-node = 'file'\r\nport = 41000\r\ndns = false\r\ntoken-file = 'token'\r\nroutes = ['exit']",
		map[string]string{
			"TUNNELD_NAME": "variable", "TUNNELD_EXIT_NODE": "variable", "TUNNELD_DNS": "", "TUNNELD_ROUTES": "192.168.1.0/24, 192.168.2.0/24",
			"TUNNELD_PORT": "udp://10.0.0.1:6107", "TUNNELD_SERVICE_HOST": "10.0.0.1", "CREDENTIALS_DIRECTORY": credentials,
		}, "--name", "flag")
	require.NoError(t, err)
	for name, want := range map[string]string{
		"name": "flag", "exit-node": "variable", "port": "41000", "dns": "false",
		"invite-file": filepath.Join(credentials, "tunneld.invite"),
		"token-file":  filepath.Join(filepath.Dir(flags.Lookup("config").Value.String()), "token"),
	} {
		assert.Equal(t, want, flags.Lookup(name).Value.String(), name)
	}
	assert.Len(t, *flags.Lookup("routes").Value.(list[api.RouteRequest]).to, 2)
}

func TestTheUnitsBlankCredentialIsNone(t *testing.T) {
	credentials := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(credentials, "tunneld.invite"), []byte("\n"), 0o600))
	flags, err := filled(t, "", map[string]string{"CREDENTIALS_DIRECTORY": credentials})
	require.NoError(t, err)
	assert.False(t, flags.Changed("invite-file"))
}

func TestAWrongSetUpNamesItsCause(t *testing.T) {
	for file, want := range map[string]string{
		"name = 'a'\n\ninvite_file = 'x'":                       `line 3: unknown key "invite_file"; did you mean "invite-file"?`,
		"rotues = []":                                           `did you mean "routes"?`,
		"invite = 'secret'":                                     `"invite-file"`,
		"socket = '/run/x'":                                     "--socket",
		"name = 'a'\nname = 'b'":                                "line 2: \"name\" is on line 1 too",
		"\n[settings]\ndns = false":                             "line 2: this file has no tables",
		"name = ['a', 'b']":                                     "not a list",
		"routes = [{route = 'exit'}]":                           "or a list of those",
		"routes = ['10.0.0.1/8']":                               "line 1: routes: 10.0.0.1/8 has host bits",
		"routes = ['10.0.0.0/8 nonat']":                         "no-nat",
		"ephemeral = 'perhaps'":                                 "line 1: ephemeral: want true or false",
		"\nname = “nas”":                                        "line 2: this line has curly quotes",
		`invite-file = "C:\Users\me"`:                           "between single ones",
		"userspace = true\nexpose = [80, 'udp:80:53', '80:81']": "port 80 to both 80 and 81",
		"name = nas":                                            "line 1: this is not TOML",
		"expose = [80]":                                         "userspace",
		"token-file = '/token'":                                 "needs invite-file",
		"userspace = true\ninterface = 'work0'":                 "interface",
		strings.Repeat("#", maxConfig+1):                        "more than 64 KiB",
	} {
		_, err := filled(t, file, nil)
		assert.ErrorContains(t, err, want)
	}
	_, err := filled(t, "", map[string]string{"TUNNELD_INVITEFILE": "x"})
	assert.ErrorContains(t, err, "did you mean TUNNELD_INVITE_FILE?")
	_, err = filled(t, "", map[string]string{"TUNNELD_PORT": "http"})
	assert.ErrorContains(t, err, "TUNNELD_PORT: want a whole number")
}

func TestAScriptsOwnVariablesAreNoSlips(t *testing.T) {
	_, err := filled(t, "", map[string]string{"TUNNELD_HOST": "x", "TUNNELD_HOME": "x", "TUNNELD_DIR": "x"})
	assert.NoError(t, err)
	for _, slip := range []string{"TUNNELD_NAM", "TUNNELD_ROTUES"} {
		_, err = filled(t, "", map[string]string{slip: "x"})
		assert.ErrorContains(t, err, "did you mean")
	}
}

func TestWhatATemplateLeavesEmptyIsUnset(t *testing.T) {
	flags, err := filled(t, "invite-file = ''\ntoken-file = ''\nsocks = ''\nexpose = []\nuserspace = false\ninterface = 'work0'", nil)
	require.NoError(t, err)
	assert.False(t, flags.Changed("invite-file"))
}

func TestASecretIsNotTakenForItsPath(t *testing.T) {
	inv := invite.Invite{HostAddrs: []string{"192.0.2.1:6107"}}
	for key, secret := range map[string]string{"invite-file": inv.String(), "token-file": "eyJhbGciOiJSUzI1NiJ9.e30.c2ln"} {
		_, err := filled(t, key+" = '"+secret+"'", nil)
		require.ErrorContains(t, err, "itself")
		assert.NotContains(t, err.Error(), secret)
	}
	_, err := filled(t, "invite-file = 'tunneld-invite-nas.txt'", nil)
	assert.NoError(t, err)
}

func TestAnOfferHasTheOptionsOfTheCommand(t *testing.T) {
	for _, text := range []string{"192.168.1.0/24 no-nat as 10.77.1.0/24", " 192.168.1.0/24 --as=10.77.1.0/24 --NO-NAT "} {
		req, err := parseOffer(text)
		require.NoError(t, err)
		assert.Equal(t, api.RouteRequest{
			Routes: []api.Destination{{Network: netip.MustParsePrefix("192.168.1.0/24")}}, NoNAT: true, As: netip.MustParsePrefix("10.77.1.0/24"),
		}, req)
	}
}

func FuzzConfig(f *testing.F) {
	f.Add([]byte("name = 'nas'\nroutes = [\n'exit', # all\n'10.0.0.0/8 no-nat as 11.0.0.0/8']\n[x]\na.b = {"))
	f.Add([]byte("dns ="))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, err := parseConfig(data)
		if err != nil {
			require.Regexp(t, `^line [1-9]\d*: `, err.Error())
		}
		for _, e := range entries {
			for _, text := range e.values {
				if req, err := parseOffer(text); err == nil {
					require.Len(t, req.Routes, 1)
				}
			}
		}
	})
}
