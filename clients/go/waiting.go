package ackgate

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	firstPause   = 100 * time.Millisecond
	longestPause = 5 * time.Second
)

// A backoff paces tries: none waits until every address has failed, and then the pauses grow.
type backoff struct {
	addresses int
	longest   time.Duration
	failures  int
}

func (b *backoff) reset() { b.failures = 0 }

// next counts a failure, and says how long to wait before the next try.
func (b *backoff) next() time.Duration {
	b.failures++
	if b.failures%b.addresses != 0 {
		return 0
	}
	delay := min(firstPause<<min(b.failures/b.addresses-1, 16), b.longest)
	return delay/2 + rand.N(delay/2)
}

// pause counts a failure and waits. It reports whether the context is still live.
func (b *backoff) pause(ctx context.Context) bool {
	select {
	case <-time.After(b.next()):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// A progress lets one goroutine await a condition on state that others change.
type progress chan struct{}

func newProgress() progress { return make(progress, 1) }

func (p progress) notify() {
	select {
	case p <- struct{}{}:
	default:
	}
}

func (p progress) until(condition func() bool, timeout time.Duration) {
	for expired := time.After(timeout); !condition(); {
		select {
		case <-p:
		case <-expired:
			return
		}
	}
}
