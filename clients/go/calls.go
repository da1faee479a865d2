package ackgate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	pb "ackgate/gen/ackgate/v1"
)

// LeaseOptions are for [Client.Lease]. The zero value takes one message, if there is one.
type LeaseOptions struct {
	MaxMessages int
	// Wait is how long to wait for a first message, up to 60 s.
	Wait time.Duration
	// These default to the queue's.
	LeaseDuration time.Duration
	MaxAttempts   int
	RetryDelays   []time.Duration
}

// Lease takes messages with no stream. They are not renewed: settle or extend each in time.
func (c *Client) Lease(ctx context.Context, queue string, options LeaseOptions) ([]*Message, error) {
	if options.MaxMessages < 0 || options.MaxAttempts < 0 || options.Wait < 0 {
		return nil, errors.New("ackgate: MaxMessages, MaxAttempts and Wait cannot be negative")
	}
	request := &pb.LeaseRequest{
		Queue:            queue,
		ClientId:         c.id,
		MaxMessages:      uint32(options.MaxMessages),
		LeaseDuration:    unlessZero(options.LeaseDuration),
		MaxResponseBytes: maxResponseBytes,
		Retry:            retryPolicy(options.MaxAttempts, options.RetryDelays),
	}
	waitEnd := time.Now().Add(options.Wait)
	var response *pb.LeaseResponse
	err := c.call(ctx, request, options.Wait, func(ctx context.Context, gateway *endpoint) (err error) {
		request.Wait = unlessZero(max(time.Until(waitEnd), 0))
		response, err = gateway.Lease(ctx, request)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("leasing from %q: %w", queue, err)
	}
	owner := newUnaryLeaseManager(c.gateways, queue, &c.settling, c.log.With("queue", queue))
	messages := make([]*Message, len(response.Deliveries))
	for i, delivery := range response.Deliveries {
		messages[i] = newLease(owner, queue, delivery).message
	}
	return messages, nil
}

// QueueOptions are for [Client.DeclareQueue].
type QueueOptions struct {
	// Arguments are AMQP's. "x-queue-type" defaults to "quorum".
	Arguments Headers
	Bindings  []Binding
}

// A Binding routes an exchange's messages to a queue.
type Binding struct {
	// Exchange is created, durable, if it is missing.
	Exchange string
	// ExchangeType defaults to "topic".
	ExchangeType string
	RoutingKey   string
	Arguments    Headers
}

// DeclareQueue makes sure that a durable queue and its bindings exist. An existing queue is left as
// it is, and gains the bindings.
func (c *Client) DeclareQueue(ctx context.Context, queue string, options QueueOptions) (created bool, err error) {
	request := &pb.DeclareQueueRequest{Queue: queue}
	request.Arguments, err = encodeHeaders(options.Arguments)
	for _, b := range options.Bindings {
		arguments, problem := encodeHeaders(b.Arguments)
		err = errors.Join(err, problem)
		request.Bindings = append(request.Bindings, &pb.Binding{
			Exchange: b.Exchange, ExchangeType: b.ExchangeType, RoutingKey: b.RoutingKey, Arguments: arguments,
		})
	}
	if err == nil {
		err = c.call(ctx, request, 0, func(ctx context.Context, gateway *endpoint) error {
			response, err := gateway.DeclareQueue(ctx, request)
			created = response.GetCreated()
			for _, difference := range response.GetDifferences() {
				c.log.Warn("what exists differs from what was declared", "queue", queue, "difference", difference)
			}
			return err
		})
	}
	if err != nil {
		return false, fmt.Errorf("declaring %q: %w", queue, err)
	}
	return created, nil
}

// QueueCounts are the broker's, and lag a little.
type QueueCounts struct {
	Ready, Retrying, DeadLettered uint64
	Consumers                     int
}

// GetQueue counts a queue's messages.
func (c *Client) GetQueue(ctx context.Context, queue string) (QueueCounts, error) {
	request := &pb.GetQueueRequest{Queue: queue}
	var response *pb.GetQueueResponse
	err := c.call(ctx, request, 0, func(ctx context.Context, gateway *endpoint) (err error) {
		response, err = gateway.GetQueue(ctx, request)
		return err
	})
	if err != nil {
		return QueueCounts{}, fmt.Errorf("counting %q: %w", queue, err)
	}
	return QueueCounts{response.Ready, response.Retrying, response.DeadLettered, int(response.Consumers)}, nil
}

func (c *Client) call(ctx context.Context, request proto.Message, wait time.Duration, try func(context.Context, *endpoint) error) error {
	if err := checkEncoding(request); err != nil {
		return err
	}
	return c.gateways.call(ctx, time.Now().Add(c.gateways.timeout+wait), wait, try)
}
