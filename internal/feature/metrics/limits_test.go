package metrics

import (
	"bufio"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestScrapersAreBounded(t *testing.T) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, free.Close())
	entered, leave := make(chan struct{}, maxScrapers+1), make(chan struct{})
	stop, err := Serve(free.Addr().String(), func(Page) { entered <- struct{}{}; <-leave }, nil)
	require.NoError(t, err)
	defer stop()
	scrape := func(host string) net.Conn {
		conn, err := net.Dial("tcp", free.Addr().String())
		require.NoError(t, err)
		t.Cleanup(func() { conn.Close() })
		fmt.Fprintf(conn, "GET /metrics HTTP/1.1\r\nHost: %s\r\n\r\n", host)
		return conn
	}
	for range maxScrapers + 1 {
		scrape("a")
	}
	for range maxScrapers {
		<-entered
	}
	assert.Empty(t, entered)
	close(leave)
	<-entered

	status, _ := bufio.NewReader(scrape(strings.Repeat("a", 2*maxHeader))).ReadString('\n')
	assert.Contains(t, status, "431")
}
