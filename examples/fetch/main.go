// Fetch joins a session for as long as it takes to print one web page from it.
//
//	INVITE='...' go run ./fetch http://hello/
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"os"

	"tunneld/member"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: INVITE='...' fetch URL")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(url string) (err error) {
	m, err := member.Join(context.Background(), member.Config{Invite: os.Getenv("INVITE"), Ephemeral: true})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, m.Close()) }()
	reply, err := m.HTTPClient().Get(url)
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	_, err = io.Copy(os.Stdout, reply.Body)
	return err
}
