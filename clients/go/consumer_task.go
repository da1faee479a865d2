package ackgate

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"
)

// After the stop timeout: how long cancelled handlers get to end, and when the wait for answers ends.
const (
	handlerGrace       = 2 * time.Second
	finalAnswerTimeout = 5 * time.Second
)

// A consumerTask runs one consumer: it connects the parts, and stops them in order.
type consumerTask struct {
	queue      string
	settings   consumeSettings
	log        *slog.Logger
	progress   notifier
	dispatcher *dispatcher
	leases     *leaseManager
	subscriber *subscriber
	beginStop  context.CancelFunc
	done       chan struct{}
	// stopBegun is what handlers see. It is closed after the pause, since they may requeue at once.
	stopBegun chan struct{}
	announce  sync.Once

	mu  sync.Mutex
	err error
}

func newConsumerTask(ctx context.Context, client *Client, queue string, handler BatchHandler, settings consumeSettings) *consumerTask {
	stopping, beginStop := context.WithCancel(ctx)
	t := &consumerTask{
		queue:     queue,
		settings:  settings,
		log:       client.log.With("queue", queue),
		progress:  newNotifier(),
		beginStop: beginStop,
		done:      make(chan struct{}),
		stopBegun: make(chan struct{}),
	}
	t.dispatcher = newDispatcher(stopping, handler, settings, t.log, t.progress)
	t.leases = newLeaseManager(client.gateways, queue, settings.leaseDuration, t, t.progress, t.log)
	t.subscriber = &subscriber{
		gateways:   client.gateways,
		clientID:   client.id,
		queue:      queue,
		settings:   settings,
		log:        t.log,
		progress:   t.progress,
		dispatcher: t.dispatcher,
		leases:     t.leases,
		stopping:   stopping,
	}
	return t
}

func (t *consumerTask) stop() {
	t.beginStop()
	// Pause first, or the gateway would deliver the requeued messages here again.
	t.subscriber.stop()
	t.announce.Do(func() { close(t.stopBegun) })
	t.dispatcher.close()
}

func (t *consumerTask) stopping() <-chan struct{} { return t.stopBegun }

func (t *consumerTask) wait() error {
	<-t.done
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.err
}

func (t *consumerTask) state() ConsumerState {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.err != nil:
		return ConsumerState{Status: StatusFailed, Detail: t.err.Error()}
	case t.subscriber.stopping.Err() != nil:
		return ConsumerState{Status: StatusStopped}
	default:
		return t.subscriber.state()
	}
}

func (t *consumerTask) fail(err error) {
	first := false
	t.mu.Lock()
	select {
	case <-t.done:
	default:
		if first = t.err == nil; first {
			t.err = fmt.Errorf("consuming %q: %w", t.queue, err)
		}
	}
	t.mu.Unlock()
	if first {
		t.log.Error("the consumer has failed", "error", err)
	}
	t.stop()
}

func (t *consumerTask) run() {
	// Streams and renewal do not use the caller's context: running handlers need them after it ends.
	alive, end := context.WithCancelCause(context.Background())
	defer end(errFinished)
	go t.leases.keepRenewing(alive)
	if err := t.subscriber.run(alive); err != nil {
		t.fail(err)
	}

	t.stop()
	requeue(t.dispatcher.withdraw(func(*lease) bool { return true }))

	t.progress.until(t.dispatcher.idle, t.settings.stopTimeout)
	deadline := time.Now().Add(finalAnswerTimeout)
	t.revokeRemaining()
	t.progress.until(func() bool { return t.subscriber.stopped() && t.leases.empty() }, time.Until(deadline))
	t.leases.close()
}

// revokeRemaining cancels the handlers, lets them end, and requeues what they have not acked.
func (t *consumerTask) revokeRemaining() {
	cause := revocation("the consumer has stopped")
	remaining := t.leases.revokeRemaining(cause)
	t.dispatcher.cancelAll(cause)
	t.progress.until(func() bool {
		return !slices.ContainsFunc(remaining, func(l *lease) bool { return !l.settled() })
	}, handlerGrace)
	requeue(remaining)
}

func (t *consumerTask) settled(l *lease) {
	settlement := l.settlement.Load()
	action, outcome := settlement.sent().Action, settlement.outcome
	if outcome != OutcomeOK {
		t.log.Warn("a settlement was not answered ok", "message_id", l.message.MessageID, "action", action, "outcome", outcome)
	}
	if t.settings.onSettled != nil {
		t.settings.onSettled(l.message, action, outcome)
	}
}

func (t *consumerTask) revoked(leases []*lease, cause error) {
	t.log.Warn("messages may go to another worker", "count", len(leases), "error", cause)
	// Withdraw first, so that no handler can start on one of them after the loop below.
	t.dispatcher.withdraw(func(l *lease) bool { return l.revoked.Load() })
	for _, l := range leases {
		if call := l.call.Load(); call != nil {
			call.update(cause)
		}
	}
}
