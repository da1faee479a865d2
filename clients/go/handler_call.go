package ackgate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync/atomic"
)

// A Handler works on one message. Nil acks it, [Reject] dead-letters it, and any other error or a
// panic retries it. The context ends when the lease is revoked, with [ErrRevoked] in its cause; it
// does not end just because the consumer is stopping, which [Message.Stopping] shows.
type Handler func(ctx context.Context, m *Message) error

// A BatchHandler may settle each message, and its result settles the others as a [Handler]'s does.
// The context ends once all the unsettled messages are revoked.
type BatchHandler func(ctx context.Context, batch []*Message) error

// ErrRevoked is in the cause of a handler's context when its message may go to another worker.
var ErrRevoked = errors.New("ackgate: the lease was revoked")

var errGoexit = errors.New("the handler ended its goroutine")

func revocation(why string) error { return fmt.Errorf("%w: %s", ErrRevoked, why) }

func (h Handler) asBatch() BatchHandler {
	if h == nil {
		return nil
	}
	return func(ctx context.Context, batch []*Message) error { return h(ctx, batch[0]) }
}

// A handlerCall takes one slot. It is a running handler, or a message taken in manual mode.
type handlerCall struct {
	leases  []*lease
	ctx     context.Context
	cancel  context.CancelCauseFunc
	cause   atomic.Pointer[error] // Why its first lease was revoked.
	release func(*handlerCall)    // In manual mode, frees the slot.
	// split, unless it is nil, takes a failed call's leases to run them again, or reports false.
	split func(*handlerCall, []*lease) bool
}

func newHandlerCall(parent context.Context, leases []*lease, release func(*handlerCall)) *handlerCall {
	c := &handlerCall{leases: leases, release: release}
	c.ctx, c.cancel = context.WithCancelCause(parent)
	for _, l := range leases {
		l.call.Store(c)
	}
	return c
}

// update is called when one of the call's leases is settled, or with the cause when one is revoked.
func (c *handlerCall) update(cause error) {
	if cause != nil {
		c.cause.CompareAndSwap(nil, new(cause))
	}
	if cause := c.cause.Load(); cause != nil && c.onlyRevokedLeft() {
		c.cancel(*cause)
	}
	if c.release != nil {
		c.release(c)
	}
}

func (c *handlerCall) onlyRevokedLeft() (left bool) {
	for _, l := range c.leases {
		if l.settled() {
			continue
		}
		if !l.revoked.Load() {
			return false
		}
		left = true
	}
	return left
}

// run calls the handler, and settles what it left unsettled.
func (c *handlerCall) run(handler BatchHandler, log *slog.Logger) {
	verdict := nack(ActionRetry, errGoexit.Error(), 0)
	var choice *nackError
	defer func() {
		id := c.leases[0].message.MessageID
		if value := recover(); value != nil {
			if verdict, choice = verdictOnPanic(value); choice == nil {
				log.Error("the handler panicked", "message_id", id, "error", verdict.Reason, "stack", string(debug.Stack()))
			}
		} else if verdict.Action != ActionAck && choice == nil && c.ctx.Err() == nil {
			log.Warn("the handler failed", "message_id", id, "error", verdict.Reason)
		}
		c.cancel(nil)
		c.cause.Store(nil)
		c.finish(verdict, c.checkpointOf(choice, log))
	}()
	verdict, choice = verdictOn(handler(c.ctx, messagesOf(c.leases)))
}

func (c *handlerCall) finish(verdict Verdict, checkpoint []byte) {
	splits := c.split != nil && (verdict.Action == ActionRetry || verdict.Action == ActionReject)
	var again []*lease
	for _, l := range c.leases {
		switch {
		case verdict.Action != ActionAck && l.lost():
			// After a lease has ended, an ack still marks its key as done, but a nack does nothing.
		case splits && !l.settled():
			l.dropFollowUps()
			again = append(again, l)
		default:
			l.settle(verdict, checkpoint)
		}
	}
	if len(again) > 0 && !c.split(c, again) {
		requeue(again)
	}
}

// checkpointOf returns the checkpoint that the handler's error carries, if the gateway can take it.
func (c *handlerCall) checkpointOf(choice *nackError, log *slog.Logger) []byte {
	if choice == nil || choice.checkpoint == nil {
		return nil
	}
	first := c.leases[0].message
	err := first.checkCheckpoint(choice.checkpoint)
	if len(c.leases) > 1 {
		err = errors.New("a checkpoint belongs to one message, not to a batch")
	}
	if err != nil {
		log.Warn("the handler's checkpoint is left out", "message_id", first.MessageID, "error", err)
		return nil
	}
	return choice.checkpoint
}
