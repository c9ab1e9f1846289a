// This program uses package client as another module does.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"tunneld/client"
)

var daemon client.Client

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	map[string]func(context.Context){"member": member, "receive": receive, "host": host}[os.Args[1]](ctx)
}

func must[T any](result T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return result
}

// say sends text, and returns all that comes back.
func say(conn client.Conn, text string) string {
	defer conn.Close()
	must(io.WriteString(conn, text))
	must(0, conn.CloseWrite())
	reply, err := io.ReadAll(conn)
	return fmt.Sprintf("%q %v", reply, err)
}

func member(ctx context.Context) {
	status := must(daemon.Status(ctx))
	fmt.Println("status:", status.State, "as", status.Self.Name)
	fmt.Println("echo:", say(must(daemon.Dial(ctx, client.DialRequest{Peer: "b", Port: 7000})), "hello"))
	_, err := daemon.Dial(ctx, client.DialRequest{Peer: "b", Port: 7001})
	fmt.Println("closed port:", client.CodeOf(err))

	for {
		conn, partner, err := daemon.Send(ctx, client.SendRequest{Peer: "b"})
		if client.CodeOf(err) != client.CodeNoReceiver {
			fmt.Printf("sent to %s, who said %s\n", partner.Peer, say(must(conn, err), "hello"))
			break
		}
	}

	_, err = daemon.CreateInvite(ctx, client.InviteRequest{Uses: 1, TTL: time.Hour})
	refusal, _ := errors.AsType[*client.Error](err)
	fmt.Println("invite as a member:", refusal.Code)
	over, cancel := context.WithTimeout(ctx, 0)
	defer cancel()
	fmt.Println("cancelled:", errors.Is(daemon.CheckHealth(over), context.DeadlineExceeded))
	fmt.Println("wrong socket:", client.CodeOf(client.Client{Socket: client.DefaultSocket + ".absent"}.CheckHealth(ctx)))
}

func receive(ctx context.Context) {
	conn, _, err := daemon.Receive(ctx, client.ReceiveRequest{From: "a"})
	say(conn, "got "+string(must(io.ReadAll(must(conn, err)))))
}

func host(ctx context.Context) {
	invite := must(daemon.CreateInvite(ctx, client.InviteRequest{Uses: 3, TTL: time.Hour}))
	fmt.Println("invite:", invite.Uses, "uses, then", must(daemon.RevokeInvite(ctx, client.RevokeRequest{Invite: invite.ID})).State)

	must(daemon.TagMember(ctx, client.MemberRequest{Member: "b", Tags: []string{"web"}}))
	fmt.Print("members:")
	for _, m := range must(daemon.ListMembers(ctx)).Members {
		fmt.Printf(" %s %v", m.Name, m.Tags)
	}

	report := must(daemon.SetPolicy(ctx, client.PolicyRequest{Source: `[[allow]]
from = ["a"]
to = ["tag:web"]
ports = ["tcp:80"]`}))
	verdict := must(daemon.ExplainPolicy(ctx, client.ExplainRequest{From: "a", To: "b", Port: "tcp:22"}))
	fmt.Println("\npolicy:", report.Rules, "rule, allows tcp:22:", verdict.Allowed)

	must(daemon.ChangeSettings(ctx, client.Settings{"spray": json.RawMessage("false")}))
	fmt.Println("spray:", string(must(daemon.Settings(ctx))["spray"]))
}
