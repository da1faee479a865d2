package ackgate

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"
)

const (
	unaryTryTimeout = 5 * time.Second
	unaryMaxPause   = time.Second
)

// A retryTask says what a unaryRetrier sends, and what is done with the results.
type retryTask struct {
	// plan returns the requests for those of the leases that still need one.
	plan func([]*lease) []request
	// answered takes the results. The retrier itself sends the unavailable ones again.
	answered func(request, results)
	// failed says that no answer will come: a gateway refused the call, or (with nil) the time is up.
	failed func([]*lease, error)
}

// A unaryRetrier sends requests about leases by unary calls, in batches, until each is answered.
type unaryRetrier struct {
	gateways *gateways
	// tasks, if set, lets others wait until nothing is pending.
	tasks *tasks
	// log is needed only for settlements.
	log *slog.Logger
	retryTask

	mu      sync.Mutex
	timeout time.Duration // How long each lease is retried. Zero: no limit.
	queued  []*lease
	// since says when each lease was handed in. A lease stays here during its try, so that it is
	// not sent twice at once. The map is nil while no goroutine is sending.
	since   map[*lease]time.Time
	waiters []chan struct{}
}

func (r *unaryRetrier) setTimeout(timeout time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.timeout = timeout
}

func (r *unaryRetrier) send(leases ...*lease) {
	if len(leases) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since == nil {
		r.since = map[*lease]time.Time{}
		if r.tasks != nil {
			r.tasks.start(r.run)
		} else {
			go r.run()
		}
	}
	for _, l := range leases {
		if _, pending := r.since[l]; !pending {
			r.since[l] = time.Now()
			r.queued = append(r.queued, l)
		}
	}
}

// tried is closed once every pending lease has been tried at the current address.
func (r *unaryRetrier) tried() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiter := make(chan struct{})
	if r.since == nil {
		close(waiter)
	} else {
		r.waiters = append(r.waiters, waiter)
	}
	return waiter
}

func (r *unaryRetrier) run() {
	backoff := r.gateways.backoff(unaryMaxPause)
	for {
		r.mu.Lock()
		leases, waiters, timeout := r.queued, len(r.waiters), r.timeout
		r.queued = nil
		if len(leases) == 0 {
			r.since = nil
			r.wake(waiters)
			r.mu.Unlock()
			return
		}
		r.mu.Unlock()

		unanswered, stayed := r.round(leases, timeout)

		var overdue []*lease
		r.mu.Lock()
		again := slices.DeleteFunc(leases, func(l *lease) bool {
			if unanswered[l] {
				if timeout == 0 || time.Since(r.since[l]) < timeout {
					return false
				}
				overdue = append(overdue, l)
			}
			delete(r.since, l)
			return true
		})
		r.queued = append(again, r.queued...)
		if stayed {
			r.wake(waiters)
		}
		r.mu.Unlock()

		if len(overdue) > 0 {
			r.failed(overdue, nil)
		}
		if len(again) == 0 {
			backoff.reset()
		} else {
			backoff.pause(r.gateways.closed, false)
		}
	}
}

// wake needs the lock.
func (r *unaryRetrier) wake(count int) {
	for _, waiter := range r.waiters[:count] {
		close(waiter)
	}
	r.waiters = r.waiters[count:]
}

// round makes one try at the current address, and reports whether that is still the current one.
func (r *unaryRetrier) round(leases []*lease, timeout time.Duration) (unanswered map[*lease]bool, stayed bool) {
	endpoint, ctx, done := r.gateways.use(context.Background())
	defer done()
	tryTimeout := unaryTryTimeout
	if timeout > 0 {
		tryTimeout = min(tryTimeout, timeout)
	}
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()

	var mu sync.Mutex
	var calls sync.WaitGroup
	unanswered = map[*lease]bool{}
	for _, request := range r.plan(leases) {
		calls.Go(func() {
			results, err := request.call(ctx, endpoint)
			switch err = r.gateways.orClosed(err); {
			case err == nil:
			case transient(err):
				r.gateways.failOver(endpoint, isStopping(err))
			case request.followUpsRefused(err):
				// The lease stays unanswered, and the next round sends a retry in place of the ack.
				l := request.leases[0]
				l.settlement.Load().replacement.Store(new(nack(ActionRetry, "the gateway refused a follow-up: "+err.Error(), 0)))
				r.log.Warn("the gateway refused a follow-up, so the attempt fails", "message_id", l.message.MessageID, "error", err)
			default:
				r.failed(request.leases, err)
				return
			}
			r.answered(request, results)
			mu.Lock()
			defer mu.Unlock()
			for i, l := range request.leases {
				unanswered[l] = results.outcome(i) == OutcomeUnavailable
			}
		})
	}
	calls.Wait()
	return unanswered, r.gateways.isCurrent(endpoint)
}
