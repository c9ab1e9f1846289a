// Hello is a web server that only a session's members can reach, and that knows who they are.
//
//	INVITE='...' go run ./hello
//	curl http://hello/
//
// It needs the invite only the first time.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"net/netip"
	"os"
	"os/signal"
	"syscall"
	"time"

	"tunneld/member"
)

func main() {
	cfg := member.Config{Invite: os.Getenv("INVITE")}
	flag.StringVar(&cfg.Dir, "dir", "hello-state", "the folder that keeps the membership")
	flag.StringVar(&cfg.Name, "name", "hello", "the name to ask for")
	flag.Parse()
	if err := run(cfg); err != nil {
		log.Fatal(err)
	}
}

func run(cfg member.Config) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	m, err := member.Join(ctx, cfg)
	if err != nil {
		return err
	}
	defer m.Close()
	listener, err := m.Listen("tcp", ":80")
	if err != nil {
		return err
	}
	server := http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, err := m.WhoIs(net.TCPAddrFromAddrPort(netip.MustParseAddrPort(r.RemoteAddr)))
		if err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, "Hello, %s.\n", who.Name)
	})}
	go func() { _ = server.Serve(listener) }() // until the member ends
	fmt.Printf("Serving http://%s/\n", m.Self().Name)
	select {
	case <-ctx.Done():
	case <-m.Done():
	}
	return m.Err()
}
