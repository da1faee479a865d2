package ackgate

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	pb "ackgate/gen/ackgate/v1"
)

// After a stream has lasted this long, the pauses between reconnections start short again.
const stableStreamAge = 5 * time.Second

// A subscriber keeps one stream delivering, at whichever gateway works. It passes what the streams
// receive to the lease manager and the dispatcher.
type subscriber struct {
	gateways   *gateways
	clientID   string
	queue      string
	settings   consumeSettings
	log        *slog.Logger
	progress   notifier
	dispatcher *dispatcher
	leases     *leaseManager
	stopping   context.Context

	mu         sync.Mutex
	delivering *stream // Nil between streams. A draining one does not count.
	status     streamStatus
	resumed    chan struct{} // Nil unless the user has paused the consumer. Closed when that ends.
}

// resize changes the concurrency. It holds the lock, so that a stream being opened cannot miss the change.
func (sub *subscriber) resize(concurrency int) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	sub.dispatcher.resize(concurrency)
	if sub.delivering != nil {
		sub.delivering.resize(sub.dispatcher.prefetch())
	}
}

// setPaused is the user's pause or resume.
func (sub *subscriber) setPaused(paused bool) {
	var withdrawn []*lease
	sub.mu.Lock()
	if paused != (sub.resumed != nil) && sub.stopping.Err() == nil {
		if paused {
			sub.resumed = make(chan struct{})
		} else {
			close(sub.resumed)
			sub.resumed = nil
		}
		withdrawn = sub.dispatcher.setPaused(paused)
		if sub.delivering != nil {
			sub.delivering.setPaused(paused)
		}
	}
	sub.mu.Unlock()
	requeue(withdrawn) // After the stream's pause, or the gateway would deliver them here again.
}

func (sub *subscriber) awaitResume() {
	sub.mu.Lock()
	resumed := sub.resumed
	sub.mu.Unlock()
	if resumed != nil {
		select {
		case <-resumed:
		case <-sub.stopping.Done():
		}
	}
}

func (sub *subscriber) state() ConsumerState {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.resumed != nil {
		return ConsumerState{Status: StatusPaused}
	}
	return sub.status.state()
}

// stop pauses the stream for good. It is called after the stopping context has ended.
func (sub *subscriber) stop() {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.delivering != nil {
		sub.delivering.setPaused(true)
	}
}

// stopped reports, after stop, whether no more deliveries can arrive.
func (sub *subscriber) stopped() bool {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	s := sub.delivering
	return s == nil || s.paused.Load() || s.ctx.Err() != nil
}

func (sub *subscriber) request() *pb.Subscribe {
	return &pb.Subscribe{
		Queue:            sub.queue,
		ClientId:         sub.clientID,
		Prefetch:         sub.dispatcher.prefetch(),
		PrefetchBytes:    sub.settings.prefetchBytes,
		LeaseDuration:    durationpb.New(sub.settings.leaseDuration),
		Linger:           unlessZero(sub.settings.linger),
		MaxResponseBytes: maxResponseBytes,
		Retry:            retryPolicy(sub.settings.maxAttempts, sub.settings.retryDelays),
	}
}

// run reconnects until the consumer starts to stop, or returns an error that is not retried.
func (sub *subscriber) run(alive context.Context) error {
	for backoff := sub.gateways.backoff(maxPause); ; {
		sub.awaitResume()
		select {
		case <-sub.leases.settler.tried(): // Pending acks go first, or their messages could be delivered again.
		case <-sub.stopping.Done():
		}
		if sub.stopping.Err() != nil {
			return nil
		}
		openedAt := time.Now()
		address, retired := sub.open(alive)
		draining := false
		select {
		case err := <-retired:
			draining = err == nil || isStopping(err)
			waitsForQueue := status.Code(err) == codes.NotFound && sub.settings.waitForQueue
			switch {
			case draining:
				sub.log.Info("moving on from a gateway that is draining", "address", address)
			case waitsForQueue || transient(err):
				sub.log.Warn("reconnecting", "address", address, "error", err)
			default:
				return err
			}
		case <-sub.stopping.Done():
		}
		if time.Since(openedAt) >= stableStreamAge {
			backoff.reset()
		}
		backoff.pause(sub.stopping, draining)
	}
}

// open starts a stream. When that stops delivering, retired gets its error, or nil if it is draining.
func (sub *subscriber) open(alive context.Context) (address string, retired <-chan error) {
	gateways := sub.gateways
	endpoint, ctx, done := gateways.use(alive)
	sub.mu.Lock()
	s := newStream(ctx, endpoint, sub.request())
	s.setPaused(sub.resumed != nil) // A pause may have come since awaitResume.
	sub.delivering = s
	sub.mu.Unlock()

	ending := make(chan error, 1)
	go func() {
		defer done()
		draining := false
		err := s.run(func(response *pb.ConsumeResponse, request request) {
			if response.GetNotice().GetState() != pb.StreamState_STREAM_STATE_DRAINING {
				sub.receive(s, draining, response, request)
			} else if !draining {
				draining = true
				gateways.failOver(endpoint, true)
				sub.retire(s, response.GetNotice().Detail)
				sub.leases.drain(s)
				ending <- nil
			}
		})
		if errors.Is(err, errSilent) {
			gateways.redial(endpoint)
		}
		if !draining && transient(err) && !errors.Is(err, errFinished) {
			gateways.failOver(endpoint, isStopping(err))
		}
		if s.followUpsRefused(err) {
			// Without its code the error is transient. Unary calls will show which ack was refused.
			err = fmt.Errorf("the gateway refused an ack's follow-ups: %v", err)
		}
		if !draining {
			sub.retire(s, err.Error())
		}
		sub.leases.streamEnded(s)
		sub.progress.notify()
		if !draining {
			ending <- err
		}
	}()
	return endpoint.address, ending
}

// retire is called once for each stream, when it stops delivering.
func (sub *subscriber) retire(s *stream, why string) {
	sub.mu.Lock()
	sub.delivering, sub.status = nil, streamStatus{lastEnding: why}
	sub.mu.Unlock()
	requeue(sub.dispatcher.withdraw(func(l *lease) bool { return l.stream == s }))
}

// ifDelivering runs f under the lock, unless the stream is draining.
func (sub *subscriber) ifDelivering(s *stream, f func()) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.delivering == s {
		f()
	}
}

func (sub *subscriber) receive(s *stream, draining bool, response *pb.ConsumeResponse, request request) {
	switch kind := response.Kind.(type) {
	case *pb.ConsumeResponse_Subscribed:
		granted := kind.Subscribed.Prefetch
		sub.ifDelivering(s, func() {
			sub.status.subscribed = true
			sub.dispatcher.granted(granted)
		})
		if !s.paused.Load() && granted < sub.dispatcher.prefetch() {
			sub.log.Info("the gateway has set a lower prefetch", "prefetch", granted)
		}
		sub.progress.notify()
	case *pb.ConsumeResponse_Batch:
		if leases := sub.leases.hold(s, kind.Batch.Deliveries); draining || !sub.dispatcher.offer(leases) {
			requeue(leases)
		}
	case *pb.ConsumeResponse_Answer:
		if request.proto != nil {
			sub.leases.answered(request, kind.Answer.Results)
		}
	case *pb.ConsumeResponse_Revoked:
		reason := strings.TrimPrefix(kind.Revoked.Reason.String(), "REVOKE_REASON_")
		sub.leases.revoke(sub.leases.find(kind.Revoked.LeaseIds), revocation(reason))
	case *pb.ConsumeResponse_Notice:
		sub.ifDelivering(s, func() { sub.status.notice = kind.Notice })
		level := slog.LevelWarn
		switch kind.Notice.State {
		case pb.StreamState_STREAM_STATE_FLOWING, pb.StreamState_STREAM_STATE_ISOLATING:
			level = slog.LevelInfo
		}
		state := strings.TrimPrefix(kind.Notice.State.String(), "STREAM_STATE_")
		sub.log.Log(s.ctx, level, "notice from the gateway", "state", state, "detail", kind.Notice.Detail)
	}
}
