// Raw-lease leases and acks by unary calls, with nothing but stubs generated from the proto.
//
// Usage: raw-lease ADDRESS QUEUE
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "ackgate/gen/ackgate/v1"
)

func work(delivery *pb.Delivery) error {
	_, err := fmt.Printf("done %s %s\n", delivery.Message.MessageId, delivery.Message.Body)
	return err
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: raw-lease ADDRESS QUEUE")
	}
	conn, err := grpc.NewClient(os.Args[1], grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(err)
	ctx, gateway, queue := context.Background(), pb.NewGatewayServiceClient(conn), os.Args[2]
	// Work that may outlast its lease calls Extend meanwhile.
	poll := &pb.LeaseRequest{Queue: queue, Wait: durationpb.New(20 * time.Second), LeaseDuration: durationpb.New(30 * time.Second)}
	for {
		leased, err := gateway.Lease(ctx, poll)
		check(err)
		for _, delivery := range leased.Deliveries {
			ids := []string{delivery.LeaseId}
			if failure := work(delivery); failure != nil {
				// It comes again after a delay, and is dead-lettered after the last attempt.
				_, err := gateway.Nack(ctx, &pb.NackRequest{Queue: queue, LeaseIds: ids, Reason: failure.Error()})
				check(err)
				continue
			}
			acked, err := gateway.Ack(ctx, &pb.AckRequest{Queue: queue, LeaseIds: ids})
			check(err)
			if outcome := acked.Results[0].Outcome; outcome != pb.Outcome_OUTCOME_OK {
				log.Print("it may run twice: ", outcome)
			}
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
