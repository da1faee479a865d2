package ackgate

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

const defaultMaxAttempts = 5

// A MemoryClient stands in for a [Client] in unit tests, with no gateway. Only the default exchange
// routes messages to queues. The zero value is ready to use, and it is safe for concurrent use.
type MemoryClient struct {
	// MaxAttempts is the number of failed attempts after which a message is dead-lettered. Zero: 5.
	MaxAttempts int

	mu     sync.Mutex
	broker memoryBroker
}

// Publish is as [Client.Publish].
func (c *MemoryClient) Publish(ctx context.Context, p Publication, options ...PublishOption) (messageID string, err error) {
	ids, err := c.PublishBatch(ctx, []Publication{p}, options...)
	if err != nil {
		return "", err
	}
	return ids[0], nil
}

// PublishBatch is as [Client.PublishBatch]. No message is unroutable.
func (c *MemoryClient) PublishBatch(_ context.Context, batch []Publication, options ...PublishOption) (messageIDs []string, err error) {
	encoded, err := encodeBatch(batch, newPublishSettings(options))
	if err != nil {
		return nil, err
	}
	defer c.lock()()
	for _, p := range encoded {
		c.broker.accept(p)
		messageIDs = append(messageIDs, p.Message.MessageId)
	}
	return messageIDs, nil
}

// CancelScheduled is as [Client.CancelScheduled].
func (c *MemoryClient) CancelScheduled(_ context.Context, routingKey, messageID string, options ...CancelOption) (CancelOutcome, error) {
	defer c.lock()()
	return c.broker.cancel(timerKey{newCancelSettings(options).exchange, routingKey, messageID}), nil
}

// CancelScheduledBatch is as [Client.CancelScheduledBatch].
func (c *MemoryClient) CancelScheduledBatch(ctx context.Context, routingKey string, messageIDs []string, options ...CancelOption) ([]CancelOutcome, error) {
	outcomes := make([]CancelOutcome, len(messageIDs))
	for i, id := range messageIDs {
		outcomes[i], _ = c.CancelScheduled(ctx, routingKey, id, options...)
	}
	return outcomes, nil
}

// Now reads the client's clock. It starts at the real time, and only [MemoryClient.Advance] moves it.
func (c *MemoryClient) Now() time.Time {
	defer c.lock()()
	return c.broker.now
}

// Advance moves the clock, and publishes the scheduled messages that become due. It panics if d is negative.
func (c *MemoryClient) Advance(d time.Duration) {
	if d < 0 {
		panic(fmt.Sprintf("ackgate: Advance needs a duration that is not negative, not %v", d))
	}
	defer c.lock()()
	c.broker.advance(d)
}

// Published lists what has been published, oldest first. A scheduled message is added when it is
// due. Any JSON has become the Body.
func (c *MemoryClient) Published() (published []Publication) {
	defer c.lock()()
	for _, sent := range c.broker.published {
		published = append(published, decodeSent(sent))
	}
	return published
}

// Scheduled lists the scheduled messages that are still waiting, soonest first.
func (c *MemoryClient) Scheduled() (scheduled []Publication) {
	defer c.lock()()
	for _, timer := range c.broker.timers {
		scheduled = append(scheduled, decodeSent(timer.sent))
	}
	return scheduled
}

// DeadLettered lists the messages that were rejected, or that failed their last attempt.
func (c *MemoryClient) DeadLettered() []Message {
	defer c.lock()()
	return slices.Clone(c.broker.deadLettered)
}

// Run is [DryRun] for each message of the queue that is ready now, once. It returns the verdicts,
// and applies them as a gateway would, except that a retry with no delay is ready for the next Run.
func (c *MemoryClient) Run(ctx context.Context, queue string, handler Handler) (verdicts []Verdict) {
	unlock := c.lock()
	ready := c.broker.takeReady(queue)
	unlock()
	for _, queued := range ready {
		unlock = c.lock()
		m, isNew := c.broker.handOut(queued)
		unlock()
		if !isNew {
			continue
		}
		// With no lock held, since the handler may use this client.
		recorder := new(Recorder)
		verdict := DryRun(ctx, handler, recorder.Watch(m))
		unlock = c.lock()
		c.broker.settle(queued, verdict, recorder, cmp.Or(c.MaxAttempts, defaultMaxAttempts))
		unlock()
		verdicts = append(verdicts, verdict)
	}
	return verdicts
}

// lock also sets up the broker at its first use.
func (c *MemoryClient) lock() (unlock func()) {
	c.mu.Lock()
	if c.broker.now.IsZero() {
		c.broker = newMemoryBroker()
	}
	return c.mu.Unlock
}
