// Driver lets the conformance suite steer the library. tests/conformance/README.md has the protocol.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/status"

	"ackgate"
)

type fields = map[string]any

var (
	client    *ackgate.Client
	consumer  atomic.Pointer[ackgate.Consumer]
	messages  sync.Map // By lease ID.
	finishers sync.Map // A chan command for each waiting handler, by lease ID.
	output    sync.Mutex
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func emit(event string, values fields) {
	output.Lock()
	defer output.Unlock()
	values["event"] = event
	must(json.NewEncoder(os.Stdout).Encode(values))
}

func main() {
	for commands := json.NewDecoder(os.Stdin); ; {
		var c command
		err := commands.Decode(&c)
		if err == io.EOF {
			return
		}
		must(err)
		// What a later command relies on is done here, in order. The rest runs concurrently.
		rest := begin(c)
		go func() {
			reply, err := rest()
			if reply == nil {
				reply = fields{}
			}
			if err != nil {
				reply = fields{"error": describeError(err)}
			}
			reply["id"] = c.ID
			emit("reply", reply)
		}()
	}
}

func begin(c command) (rest func() (fields, error)) {
	var err error
	switch c.Op {
	case "connect":
		err = connect(c)
	case "consume":
		wait := consume(c)
		return func() (fields, error) { return nil, wait() }
	case "set_concurrency":
		err = consumer.Load().SetConcurrency(*c.Concurrency)
	case "pause":
		consumer.Load().Pause()
	case "resume":
		consumer.Load().Resume()
	case "state":
		state := consumer.Load().State()
		return func() (fields, error) {
			return fields{"status": state.Status, "reason": state.Reason, "detail": state.Detail, "is_ready": state.IsReady()}, nil
		}
	case "stop":
		consumer.Load().Stop()
	case "finish":
		finisher, _ := finishers.Load(c.LeaseID)
		finisher.(chan command) <- c
	case "publish_on_ack":
		for i := 0; i < len(c.Messages) && err == nil; i++ {
			err = lookUp(c).PublishOnAck(c.Messages[i].publication())
		}
	case "settle":
		settlement := settle(c)
		return func() (fields, error) {
			outcome, err := settlement.Wait(context.Background())
			return fields{"outcome": outcome}, err
		}
	default:
		return func() (fields, error) { return call(context.Background(), c) }
	}
	return func() (fields, error) { return nil, err }
}

func describeError(err error) fields {
	described := fields{"code": "OTHER", "text": err.Error()}
	if failure, ok := errors.AsType[*ackgate.PublishError](err); ok {
		var outcomes []ackgate.PublishOutcome
		for _, result := range failure.Results {
			outcomes = append(outcomes, result.Outcome)
		}
		described["code"], described["outcomes"] = "PUBLISH", outcomes
	} else if status, ok := status.FromError(err); ok {
		described["code"] = code.Code(status.Code()).String()
	}
	return described
}

func connect(c command) (err error) {
	options := []ackgate.ConnectOption{ackgate.WithToken(c.Token)}
	if c.Timeout != 0 {
		options = append(options, ackgate.WithTimeout(c.Timeout.duration()))
	}
	if c.TLS != nil {
		options = append(options, ackgate.WithTLSFiles(c.TLS.CAFile, c.TLS.CertFile, c.TLS.KeyFile))
	}
	client, err = ackgate.Connect(strings.Join(c.Addresses, ","), options...)
	return err
}

func remember(received ...*ackgate.Message) fields {
	described := []message{}
	for _, m := range received {
		messages.Store(m.LeaseID, m)
		described = append(described, describe(m))
	}
	return fields{"messages": described}
}

func lookUp(c command) *ackgate.Message {
	m, _ := messages.Load(c.LeaseID)
	return m.(*ackgate.Message)
}

func consumeOptions(c command) []ackgate.ConsumeOption {
	options := []ackgate.ConsumeOption{
		ackgate.WithBatchWait(c.BatchWait.duration()),
		ackgate.WithMaxAttempts(c.MaxAttempts),
		ackgate.WithRetryDelays(c.retryDelays()...),
		ackgate.WithOnSettled(func(m *ackgate.Message, action ackgate.Action, outcome ackgate.Outcome) {
			emit("settled", fields{"lease_id": m.LeaseID, "message_id": m.MessageID, "action": action, "outcome": outcome})
		}),
	}
	if c.Concurrency != nil {
		options = append(options, ackgate.WithConcurrency(*c.Concurrency))
	}
	if c.BatchSize != nil {
		options = append(options, ackgate.WithBatchSize(*c.BatchSize))
	}
	if c.SplitFailedBatch {
		options = append(options, ackgate.WithSplitFailedBatch())
	}
	if c.LeaseDuration != 0 {
		options = append(options, ackgate.WithLeaseDuration(c.LeaseDuration.duration()))
	}
	if c.Linger != nil {
		options = append(options, ackgate.WithLinger(c.Linger.duration()))
	}
	if c.WaitForQueue {
		options = append(options, ackgate.WithWaitForQueue())
	}
	if c.StopTimeout != nil {
		options = append(options, ackgate.WithStopTimeout(c.StopTimeout.duration()))
	}
	return options
}

func consume(c command) (wait func() error) {
	ctx, options := context.Background(), consumeOptions(c)
	handle := func(ctx context.Context, batch []*ackgate.Message) error {
		finisher := make(chan command, 1)
		finishers.Store(batch[0].LeaseID, finisher)
		emit("started", remember(batch...))
		if c.Auto {
			return nil
		}
		for revoked, stopping := ctx.Done(), batch[0].Stopping(); ; {
			select {
			case finish := <-finisher:
				return failure(finish)
			case <-revoked:
				revoked = nil
				emit("revoked", fields{"lease_id": batch[0].LeaseID})
			case <-stopping:
				stopping = nil
				emit("stopping", fields{"lease_id": batch[0].LeaseID})
			}
		}
	}
	switch c.Mode {
	case "manual":
		subscription := client.Subscribe(ctx, c.Queue, options...)
		consumer.Store(subscription.Consumer)
		return func() error {
			for m := range subscription.Messages() {
				emit("started", remember(m))
			}
			return subscription.Wait()
		}
	case "batch":
		consumer.Store(client.StartBatch(ctx, c.Queue, handle, options...))
	default:
		consumer.Store(client.Start(ctx, c.Queue, func(ctx context.Context, m *ackgate.Message) error {
			return handle(ctx, []*ackgate.Message{m})
		}, options...))
	}
	return consumer.Load().Wait
}

func failure(c command) error {
	err := map[ackgate.Action]error{
		ackgate.ActionSnooze:  ackgate.Snooze(c.Delay.duration()),
		ackgate.ActionRetry:   ackgate.Retry(c.Reason, c.Delay.duration()),
		ackgate.ActionReject:  ackgate.Reject(c.Reason),
		ackgate.ActionRequeue: ackgate.ErrRequeue,
		ackgate.ActionDiscard: ackgate.ErrDiscard,
		"fail":                errors.New(c.Reason),
	}[c.Action]
	if c.Checkpoint != nil {
		return ackgate.WithCheckpoint(err, c.Checkpoint)
	}
	return err
}

func settle(c command) *ackgate.Settlement {
	switch m := lookUp(c); c.Action {
	case ackgate.ActionRetry:
		return m.Retry(c.Reason, c.Delay.duration())
	case ackgate.ActionSnooze:
		return m.Snooze(c.Delay.duration())
	case ackgate.ActionReject:
		return m.Reject(c.Reason)
	case ackgate.ActionRequeue:
		return m.Requeue()
	case ackgate.ActionDiscard:
		return m.Discard()
	default:
		return m.Ack()
	}
}

func call(ctx context.Context, c command) (fields, error) {
	switch c.Op {
	case "lease":
		leased, err := client.Lease(ctx, c.Queue, ackgate.LeaseOptions{
			MaxMessages: c.MaxMessages, Wait: c.Wait.duration(), LeaseDuration: c.LeaseDuration.duration(),
			MaxAttempts: c.MaxAttempts, RetryDelays: c.retryDelays(),
		})
		return remember(leased...), err
	case "close":
		lookUp(c).Ack()
		return nil, client.Close()
	case "extend":
		outcome, err := lookUp(c).Extend(ctx, c.LeaseDuration.duration())
		return fields{"outcome": outcome}, err
	case "save_checkpoint":
		return nil, lookUp(c).SaveCheckpoint(ctx, c.Checkpoint)
	case "cancel_scheduled":
		if len(c.MessageIDs) == 1 {
			outcome, err := client.CancelScheduled(ctx, c.RoutingKey, c.MessageIDs[0], ackgate.WithExchange(c.Exchange))
			return fields{"outcomes": []ackgate.CancelOutcome{outcome}}, err
		}
		outcomes, err := client.CancelScheduledBatch(ctx, c.RoutingKey, c.MessageIDs, ackgate.WithExchange(c.Exchange))
		return fields{"outcomes": outcomes}, err
	case "publish":
		return publish(ctx, c)
	case "declare_queue":
		options := ackgate.QueueOptions{Arguments: c.Arguments.native()}
		for _, b := range c.Bindings {
			options.Bindings = append(options.Bindings, ackgate.Binding{Exchange: b.Exchange, ExchangeType: b.ExchangeType, RoutingKey: b.RoutingKey})
		}
		created, err := client.DeclareQueue(ctx, c.Queue, options)
		return fields{"created": created}, err
	case "get_queue":
		n, err := client.GetQueue(ctx, c.Queue)
		return fields{"ready": n.Ready, "retrying": n.Retrying, "dead_lettered": n.DeadLettered, "consumers": n.Consumers}, err
	default:
		return nil, fmt.Errorf("unknown op %q", c.Op)
	}
}

func publish(ctx context.Context, c command) (fields, error) {
	var options []ackgate.PublishOption
	if c.AllowUnroutable {
		options = append(options, ackgate.WithAllowUnroutable())
	}
	if c.Ordered {
		options = append(options, ackgate.WithOrdered())
	}
	var batch []ackgate.Publication
	for _, m := range c.Messages {
		batch = append(batch, m.publication())
	}
	if len(batch) == 1 {
		id, err := client.Publish(ctx, batch[0], options...)
		return fields{"message_ids": []string{id}}, err
	}
	ids, err := client.PublishBatch(ctx, batch, options...)
	return fields{"message_ids": append([]string{}, ids...)}, err
}
