// Worker is a complete worker.
//
// Usage: worker ADDRESSES QUEUE
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"ackgate"
)

func handle(_ context.Context, m *ackgate.Message) error {
	var order struct {
		ID        string
		Cancelled bool
	}
	if err := m.JSON(&order); err != nil {
		return err
	}
	if order.Cancelled {
		return ackgate.Reject("order was cancelled")
	}
	fmt.Println("fulfilled", order.ID)
	return nil
}

func run(addresses, queue string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	client, err := ackgate.Connect(addresses)
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err := client.DeclareQueue(ctx, queue, ackgate.QueueOptions{}); err != nil {
		return err
	}
	return client.Consume(ctx, queue, handle, ackgate.WithConcurrency(16))
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: worker ADDRESSES QUEUE")
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}
