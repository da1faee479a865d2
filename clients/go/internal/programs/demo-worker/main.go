// Demo-worker is a stage of ./dev demo.
//
// Usage: demo-worker ADDRESSES QUEUE RECORD_FILE [NEXT_QUEUE]
package main

import (
	"context"
	"errors"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"ackgate"
)

type order struct {
	ID       string `json:"id"`
	WorkMS   int    `json:"work_ms"`
	FailAt   string `json:"fail_at"`
	RejectAt string `json:"reject_at"`
}

func main() {
	if len(os.Args) < 4 {
		log.Fatal("usage: demo-worker ADDRESSES QUEUE RECORD_FILE [NEXT_QUEUE]")
	}
	if err := run(os.Args[1], os.Args[2], os.Args[3], os.Args[4:]); err != nil {
		log.Fatal(err)
	}
}

func run(addresses, queue, recordFile string, nextQueues []string) error {
	record, err := os.OpenFile(recordFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer record.Close()
	client, err := ackgate.Connect(addresses)
	if err != nil {
		return err
	}
	defer client.Close()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()

	return client.Consume(ctx, queue, func(ctx context.Context, m *ackgate.Message) error {
		var order order
		if err := m.JSON(&order); err != nil {
			return ackgate.Reject(err.Error())
		}
		if order.RejectAt == queue {
			return ackgate.Reject("order was cancelled")
		}
		if order.FailAt == queue && m.Attempt == 1 {
			return errors.New("service timed out")
		}
		select {
		case <-time.After(time.Duration(order.WorkMS) * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		for _, next := range nextQueues {
			if err := m.PublishOnAck(ackgate.Publication{RoutingKey: next, Body: m.Body, MessageID: m.MessageID}); err != nil {
				return err
			}
		}
		_, err := record.WriteString(order.ID + "\n")
		return err
	}, ackgate.WithConcurrency(4), ackgate.WithLeaseDuration(6*time.Second))
}
