package ackgate

import (
	"errors"
	"time"
)

// A ConsumeOption changes a consumer's default.
type ConsumeOption func(*consumeSettings)

type consumeSettings struct {
	concurrency      int
	batchSize        int
	batchWait        time.Duration
	splitFailedBatch bool
	prefetchBytes    uint64
	leaseDuration    time.Duration
	linger           time.Duration
	maxAttempts      int
	retryDelays      []time.Duration
	waitForQueue     bool
	stopTimeout      time.Duration
	onSettled        func(*Message, Action, Outcome)
}

var errConcurrency = errors.New("ackgate: the concurrency must be at least 1")

func newConsumeSettings(batches bool, options []ConsumeOption) consumeSettings {
	s := consumeSettings{
		concurrency:   10,
		batchSize:     100,
		leaseDuration: 30 * time.Second,
		linger:        5 * time.Second,
		stopTimeout:   25 * time.Second,
	}
	if batches {
		s.concurrency = 1
	}
	for _, option := range options {
		option(&s)
	}
	if !batches {
		s.batchSize = 1
	}
	return s
}

func (s consumeSettings) check() error {
	switch {
	case s.concurrency < 1:
		return errConcurrency
	case s.batchSize < 1:
		return errors.New("ackgate: the batch size must be at least 1")
	case s.batchWait < 0:
		return errors.New("ackgate: the batch wait cannot be negative")
	case s.leaseDuration < time.Millisecond:
		return errors.New("ackgate: the lease duration must be at least 1ms")
	case s.linger < 0 || s.stopTimeout < 0 || s.maxAttempts < 0:
		return errors.New("ackgate: linger, the stop timeout and max attempts cannot be negative")
	default:
		return nil
	}
}

// WithConcurrency sets the most handlers running at once, and the prefetch with it. The default is
// 10, or 1 for batches.
func WithConcurrency(n int) ConsumeOption { return func(s *consumeSettings) { s.concurrency = n } }

// WithBatchSize sets the most messages that a [BatchHandler] gets at once. The default is 100.
func WithBatchSize(n int) ConsumeOption { return func(s *consumeSettings) { s.batchSize = n } }

// WithBatchWait lets a batch wait this long to fill, counted from the arrival of its first message.
// The default is 0.
func WithBatchWait(d time.Duration) ConsumeOption {
	return func(s *consumeSettings) { s.batchWait = d }
}

// WithSplitFailedBatch halves a batch whose handler fails, and runs the handler on each half, until
// single messages fail. Only those are retried or rejected. The handler may so see a message several
// times. [Snooze], [ErrRequeue] and [ErrDiscard] still settle their whole batch.
func WithSplitFailedBatch() ConsumeOption {
	return func(s *consumeSettings) { s.splitFailedBatch = true }
}

// WithPrefetchBytes limits the body bytes held at once. One message always fits.
func WithPrefetchBytes(n uint64) ConsumeOption {
	return func(s *consumeSettings) { s.prefetchBytes = n }
}

// WithLeaseDuration sets the length of leases, which are renewed for as long as a message is held.
// The default is 30 s.
func WithLeaseDuration(d time.Duration) ConsumeOption {
	return func(s *consumeSettings) { s.leaseDuration = d }
}

// WithLinger sets how long leases outlive a dropped stream. The default is 5 s.
func WithLinger(d time.Duration) ConsumeOption { return func(s *consumeSettings) { s.linger = d } }

// WithMaxAttempts overrides the queue's number of attempts before a message is dead-lettered.
func WithMaxAttempts(n int) ConsumeOption { return func(s *consumeSettings) { s.maxAttempts = n } }

// WithRetryDelays overrides the queue's delays between attempts. The last repeats.
func WithRetryDelays(delays ...time.Duration) ConsumeOption {
	return func(s *consumeSettings) { s.retryDelays = delays }
}

// WithWaitForQueue waits for a missing queue instead of failing.
func WithWaitForQueue() ConsumeOption { return func(s *consumeSettings) { s.waitForQueue = true } }

// WithStopTimeout sets how long stopping waits for running handlers. The default is 25 s.
func WithStopTimeout(d time.Duration) ConsumeOption {
	return func(s *consumeSettings) { s.stopTimeout = d }
}

// WithOnSettled calls f once for each settlement, when its outcome is known. Calls may be
// concurrent, and hold up the consumer until they return.
func WithOnSettled(f func(*Message, Action, Outcome)) ConsumeOption {
	return func(s *consumeSettings) { s.onSettled = f }
}
