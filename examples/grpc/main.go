// Grpc runs a gRPC service between two members, which for brevity share a process.
// The session encrypts and authenticates, so gRPC needs no TLS of its own.
package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"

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
	server, err := member.Host(ctx, member.Config{Name: "server", Ephemeral: true}, member.Hosting{})
	if err != nil {
		return err
	}
	defer server.Close()
	if err := serve(server); err != nil {
		return err
	}
	invite, err := server.Invite(member.InviteOptions{})
	if err != nil {
		return err
	}
	client, err := member.Join(ctx, member.Config{Name: "client", Invite: invite, Ephemeral: true})
	if err != nil {
		return err
	}
	defer client.Close()
	return call(ctx, client)
}

// serve offers gRPC's own health service. A generated one is registered in the same way.
func serve(m *member.Member) error {
	listener, err := m.Listen("tcp", ":50051")
	if err != nil {
		return err
	}
	identify := func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		caller, _ := peer.FromContext(ctx)
		who, err := m.WhoIs(caller.Addr)
		if err != nil {
			return nil, status.Error(codes.Unauthenticated, err.Error())
		}
		fmt.Println(who.Name, "calls", info.FullMethod)
		return handle(ctx, request)
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(identify))
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }() // until the member ends
	return nil
}

func call(ctx context.Context, m *member.Member) error {
	dial := func(ctx context.Context, address string) (net.Conn, error) { return m.Dial(ctx, "tcp", address) }
	// With passthrough, gRPC leaves the name to the member.
	conn, err := grpc.NewClient("passthrough:///server:50051", grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	reply, err := healthpb.NewHealthClient(conn).Check(ctx, new(healthpb.HealthCheckRequest))
	if err != nil {
		return err
	}
	fmt.Println("server is", reply.GetStatus())
	return nil
}
