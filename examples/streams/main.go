// Streams shows the three kinds of stream and the Connection, between two members
// that for brevity share a process.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"tunneld/member"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	hub, err := member.Host(ctx, member.Config{Name: "hub", Ephemeral: true}, member.Hosting{})
	if err != nil {
		return err
	}
	defer hub.Close()
	invite, err := hub.Invite(member.InviteOptions{})
	if err != nil {
		return err
	}
	worker, err := member.Join(ctx, member.Config{Name: "worker", Invite: invite, Ephemeral: true})
	if err != nil {
		return err
	}
	defer worker.Close()
	return errors.Join(source(ctx, hub, worker), sink(ctx, hub, worker), duplex(ctx, hub, worker), connection(ctx, hub, worker))
}

func source(ctx context.Context, hub, worker *member.Member) error {
	err := hub.Handle(member.Source, "jobs", func(s *member.Stream) error {
		_, err := fmt.Fprintln(s, "source: a job for", s.Peer().Name)
		return err
	})
	if err != nil {
		return err
	}
	s, err := worker.Open(ctx, "hub", member.Source, "jobs")
	if err != nil {
		return err
	}
	defer s.Close()
	_, err = io.Copy(os.Stdout, s)
	return err
}

func sink(ctx context.Context, hub, worker *member.Member) error {
	err := hub.Handle(member.Sink, "results", func(s *member.Stream) error {
		_, err := io.Copy(os.Stdout, s)
		return err
	})
	if err != nil {
		return err
	}
	s, err := worker.Open(ctx, "hub", member.Sink, "results")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(s, "sink: a result")
	return errors.Join(err, s.Finish()) // which returns once the hub has it all
}

func duplex(ctx context.Context, hub, worker *member.Member) error {
	err := hub.Handle(member.Duplex, "echo", func(s *member.Stream) error {
		_, err := io.Copy(s, s)
		return err
	})
	if err != nil {
		return err
	}
	s, err := worker.Open(ctx, "hub", member.Duplex, "echo")
	if err != nil {
		return err
	}
	defer s.Close()
	if err := s.Send([]byte("an echo")); err != nil {
		return err
	}
	reply, err := s.Next()
	fmt.Printf("duplex: %s\n", reply)
	return err
}

func connection(ctx context.Context, hub, worker *member.Member) error {
	out, err := worker.Connect(ctx, "hub")
	if err != nil {
		return err
	}
	defer out.Close()
	if err := out.Send([]byte("a message")); err != nil {
		return err
	}
	in, from, err := hub.Accept(ctx)
	if err != nil {
		return err
	}
	message, err := in.Next()
	fmt.Printf("connection: %s from %s\n", message, from.Name)
	return err
}
