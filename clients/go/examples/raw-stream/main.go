// Raw-stream consumes a queue over a stream, with nothing but stubs generated from the proto.
//
// Usage: raw-stream ADDRESS QUEUE
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	pb "ackgate/gen/ackgate/v1"
)

func work(delivery *pb.Delivery) error {
	_, err := fmt.Printf("done %s %s\n", delivery.Message.MessageId, delivery.Message.Body)
	return err
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: raw-stream ADDRESS QUEUE")
	}
	conn, err := grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	// The request side stays open: closing it ends the stream and gives back what it holds.
	stream, err := pb.NewGatewayServiceClient(conn).Consume(context.Background())
	check(err)
	// Where a Send fails, the next Recv says why.
	subscribe := &pb.Subscribe{Queue: os.Args[2], Prefetch: 100}
	stream.Send(&pb.ConsumeRequest{Kind: &pb.ConsumeRequest_Subscribe{Subscribe: subscribe}})
	for {
		response, err := stream.Recv()
		check(err)
		if notice := response.GetNotice(); notice != nil {
			log.Print("gateway: ", notice.Detail)
		}
		var done []string
		for _, delivery := range response.GetBatch().GetDeliveries() {
			if err := work(delivery); err != nil {
				// It comes again after a delay, and is dead-lettered after the last attempt.
				nack := &pb.NackRequest{LeaseIds: []string{delivery.LeaseId}, Reason: err.Error()}
				stream.Send(&pb.ConsumeRequest{Kind: &pb.ConsumeRequest_Nack{Nack: nack}})
			} else {
				done = append(done, delivery.LeaseId)
			}
		}
		if len(done) > 0 {
			stream.Send(&pb.ConsumeRequest{Kind: &pb.ConsumeRequest_Ack{Ack: &pb.AckRequest{LeaseIds: done}}})
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
