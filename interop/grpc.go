package main

// grpc-go as a visitor and as an origin. Each method of the service `Echo` sends every message
// back, and `Deny` then ends with an error.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// Messages are their bytes, so no code has to be generated.
type plain struct{}

func (plain) Name() string                  { return "plain" }
func (plain) Marshal(v any) ([]byte, error) { return v.([]byte), nil }
func (plain) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = bytes.Clone(data)
	return nil
}

func grpcCredentials(protocol string) credentials.TransportCredentials {
	if protocol == "h2" {
		return credentials.NewTLS(tlsConfig())
	}
	return insecure.NewCredentials()
}

func (t *trial) serveGRPC(s *server, listener net.Listener) {
	echo := func(_ any, stream grpc.ServerStream) error {
		for {
			var message []byte
			if err := stream.RecvMsg(&message); err == io.EOF {
				break
			} else if err := cmp.Or(err, stream.SendMsg(message)); err != nil {
				return err
			}
		}
		if method, _ := grpc.MethodFromServerStream(stream); method == "/Echo/Deny" {
			stream.SetTrailer(metadata.Pairs("www-authenticate", "Bearer"))
			return status.Error(codes.Unauthenticated, "")
		}
		return nil
	}
	origin := grpc.NewServer(
		grpc.Creds(grpcCredentials(s.protocol)), grpc.ForceServerCodec(plain{}), grpc.UnknownServiceHandler(echo))
	go origin.Serve(listener)
	context.AfterFunc(t, origin.Stop)
}

// A conversation makes a two-way call, in which it waits for each message to come back.
type conversation func(ctx context.Context, method string, pause time.Duration, sizes ...int) (metadata.MD, error)

func withGRPC(scenario func(*trial, conversation) error) func(*trial) error {
	return func(t *trial) error {
		first := t.servers[0]
		channel, err := grpc.NewClient("passthrough:///"+first.address(),
			grpc.WithTransportCredentials(grpcCredentials(first.protocol)), grpc.WithNoProxy())
		if err != nil {
			return err
		}
		defer channel.Close()
		return scenario(t, func(ctx context.Context, method string, pause time.Duration, sizes ...int) (metadata.MD, error) {
			twoWay := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
			stream, err := channel.NewStream(ctx, twoWay, method, grpc.ForceCodec(plain{}))
			if err != nil {
				return nil, err
			}
			var answer []byte
			for i, size := range sizes {
				if i > 0 {
					sleep(ctx, pause)
				}
				message := files[file(size)].content
				// If sending fails, receiving has the cause.
				stream.SendMsg(message)
				if err := stream.RecvMsg(&answer); err != nil {
					return nil, fmt.Errorf("message %d: %w", i+1, err)
				} else if !bytes.Equal(answer, message) {
					return nil, fmt.Errorf("message %d came back changed", i+1)
				}
			}
			stream.CloseSend()
			if err := stream.RecvMsg(&answer); err != io.EOF {
				return stream.Trailer(), cmp.Or(err, errors.New("one message too many"))
			}
			return stream.Trailer(), nil
		})
	}
}

func grpcSizes(t *trial, talk conversation) error {
	_, err := talk(t, "/Echo/Each", 0, 0, 1, 16_384, 65_536, 3_000_000, 1)
	return err
}

func grpcCancel(t *trial, talk conversation) error {
	return inParallel(40, func(i int) error {
		if i%2 == 0 {
			_, err := talk(t, "/Echo/Each", 100*time.Millisecond, 100_000, 100_000, 100_000)
			return err
		}
		ctx, cancel := context.WithTimeout(t, time.Duration(i)*5*time.Millisecond)
		defer cancel()
		talk(ctx, "/Echo/Each", time.Hour, 100_000, 1)
		return nil
	})
}

func grpcQuiet(t *trial, talk conversation) error {
	_, err := talk(t, "/Echo/Each", 45*time.Second, 1, 1)
	return err
}

func grpcDenied(t *trial, talk conversation) error {
	for _, sizes := range [][]int{{}, {1}} {
		trailers, err := talk(t, "/Echo/Deny", 0, sizes...)
		if status.Code(err) != codes.Unauthenticated || !slices.Equal(trailers["www-authenticate"], []string{"Bearer"}) {
			return fmt.Errorf("after %d messages: %v, with the trailers %v", len(sizes), err, trailers)
		}
	}
	return nil
}

// grpcByHand has a plain HTTP/2 client send a framed message.
func grpcByHand(t *trial) error {
	return t.expect(files[grpcMessage].sum, "/Echo/Each", call{upload: grpcMessage, header: "content-type: application/grpc"})
}
