package ackgate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const maxCheckpointBytes = 64 << 10

var errSettled = errors.New("the message is already settled")

// SaveCheckpoint stores up to 64 KiB of progress, which the message's next delivery has as its
// Checkpoint. It returns once the gateway has stored it, and sets m.Checkpoint. The message needs
// a DedupKey.
//
// After an error the handler should stop. The error wraps [ErrRevoked] if the lease has ended.
func (m *Message) SaveCheckpoint(ctx context.Context, data []byte) error {
	if err := m.saveCheckpoint(ctx, bytes.Clone(data)); err != nil {
		return fmt.Errorf("saving a checkpoint: %w", err)
	}
	return nil
}

func (m *Message) saveCheckpoint(ctx context.Context, data []byte) error {
	if err := m.checkCheckpoint(data); err != nil {
		return err
	}
	l := m.held()
	l.saves.CompareAndSwap(nil, new(saveQueue))
	saves := l.saves.Load()
	number, result := saves.add(ctx, l, data)
	var err error
	select {
	case err = <-result:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	saves.mu.Lock()
	defer saves.mu.Unlock()
	if err == nil && number > saves.shown {
		m.Checkpoint, saves.shown = data, number
	}
	return err
}

// checkCheckpoint finds what would make the gateway end the stream.
func (m *Message) checkCheckpoint(data []byte) error {
	switch {
	case len(data) == 0:
		return errors.New("a checkpoint cannot be empty")
	case len(data) > maxCheckpointBytes:
		return fmt.Errorf("the checkpoint has %d bytes, over the limit of 64 KiB", len(data))
	case m.DedupKey == "":
		return errors.New("a checkpoint needs a message with a de-duplication key")
	default:
		return nil
	}
}

// A saveQueue sends one lease's checkpoints one at a time, so that none overtakes another.
type saveQueue struct {
	mu    sync.Mutex
	added int
	shown int           // The number of the save that Message.Checkpoint has.
	last  chan struct{} // Closed when the last save has ended.
}

// add starts a save after the earlier ones. A try that is under way outlasts ctx, since whatever
// comes next must wait for it.
func (q *saveQueue) add(ctx context.Context, l *lease, data []byte) (number int, _ <-chan error) {
	result := make(chan error, 1)
	q.mu.Lock()
	defer q.mu.Unlock()
	if l.settled() {
		result <- errSettled
		return 0, result
	}
	previous, done := q.last, make(chan struct{})
	q.last = done
	q.added++
	go func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		result <- l.save(ctx, data)
	}()
	return q.added, result
}

// pendingSave is nil unless a save is under way, and is closed when the last one has ended.
func (l *lease) pendingSave() <-chan struct{} {
	q := l.saves.Load()
	if q == nil {
		return nil
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	select {
	case <-q.last:
		return nil
	default:
		return q.last
	}
}

func (l *lease) save(ctx context.Context, data []byte) (err error) {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	outcome := OutcomeGone
	if !l.lost() {
		outcome, err = l.owner.save(ctx, l, data)
	}
	switch {
	case err != nil || outcome == OutcomeOK:
		return err
	case outcome == OutcomeUnavailable && !l.lost():
		return status.Error(codes.Unavailable, "no gateway answered in time")
	default:
		return revocation("it is gone, and the message may be with another worker")
	}
}

// saveByCall repeats the request until it is answered, ctx ends, or it is no longer wanted.
func saveByCall(ctx context.Context, gateways *gateways, save request, wanted func() bool) (Outcome, error) {
	for backoff := gateways.backoff(unaryMaxPause); wanted(); {
		var results results
		_, err := gateways.tryCall(context.Background(), unaryTryTimeout, func(ctx context.Context, gateway *endpoint) (err error) {
			results, err = save.call(ctx, gateway)
			return err
		})
		if outcome := results.outcome(0); outcome != OutcomeUnavailable || (err != nil && !transient(err)) {
			return outcome, err
		}
		if !backoff.pause(ctx, isStopping(err)) {
			return OutcomeUnavailable, context.Cause(ctx)
		}
	}
	return OutcomeUnavailable, nil
}
