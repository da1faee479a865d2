package ackgate

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	pb "ackgate/gen/ackgate/v1"
)

const (
	subscribeTimeout = 15 * time.Second
	missedHeartbeats = 3
)

var (
	errSilent = status.Error(codes.Unavailable, "the gateway has gone silent")
	// errFinished is why the library closes a stream that has nothing more to do.
	errFinished = errors.New("the stream is finished")
)

// A stream is one Consume call. One goroutine reads it and another writes it, so no other
// goroutine waits for the network.
type stream struct {
	endpoint *endpoint
	ctx      context.Context
	close    context.CancelCauseFunc
	wake     notifier
	paused   atomic.Bool // The gateway has answered pause, so no delivery follows.
	quiet    atomic.Bool // Nothing has arrived since the last renewal.

	mu         sync.Mutex
	queued     []*pb.ConsumeRequest
	outbox     []*lease
	unanswered map[uint32]request
	lastID     uint32
	pauseID    uint32

	// The leaseManager's lock guards these.
	held            int
	draining, ended bool
}

func newStream(ctx context.Context, endpoint *endpoint, subscribe *pb.Subscribe) *stream {
	s := &stream{endpoint: endpoint, wake: newNotifier(), unanswered: map[uint32]request{}}
	s.ctx, s.close = context.WithCancelCause(ctx)
	s.enqueue(&pb.ConsumeRequest{Kind: &pb.ConsumeRequest_Subscribe{Subscribe: subscribe}})
	return s
}

// enqueue needs the lock.
func (s *stream) enqueue(proto *pb.ConsumeRequest) uint32 {
	s.lastID = max(s.lastID+1, 1)
	proto.RequestId = s.lastID
	s.queued = append(s.queued, proto)
	return s.lastID
}

// enqueueAll needs the lock.
func (s *stream) enqueueAll(requests []request) {
	for _, request := range requests {
		s.unanswered[s.enqueue(request.proto)] = request
	}
}

// change runs f under the lock, and wakes the writer.
func (s *stream) change(f func()) {
	s.mu.Lock()
	f()
	s.mu.Unlock()
	s.wake.notify()
}

func flow(flow *pb.Flow) *pb.ConsumeRequest {
	return &pb.ConsumeRequest{Kind: &pb.ConsumeRequest_Flow{Flow: flow}}
}

func (s *stream) resize(prefetch uint32) {
	s.change(func() { s.enqueue(flow(&pb.Flow{Prefetch: prefetch})) })
}

func (s *stream) setPaused(paused bool) {
	s.change(func() {
		switch {
		case paused && s.pauseID == 0:
			s.pauseID = s.enqueue(flow(&pb.Flow{Paused: new(true)}))
		case !paused && s.pauseID != 0:
			s.pauseID = 0
			s.paused.Store(false)
			s.enqueue(flow(&pb.Flow{Paused: new(false)}))
		}
	})
}

func (s *stream) settle(l *lease) {
	s.change(func() { s.outbox = append(s.outbox, l) })
}

// save sends a checkpoint and waits. The outcome is unavailable if the stream ends first.
func (s *stream) save(l *lease, checkpoint []byte) Outcome {
	if s.ctx.Err() != nil {
		return OutcomeUnavailable
	}
	save := saveRequest("", l, checkpoint)
	save.saved = make(chan Outcome, 1)
	s.change(func() { s.enqueueAll([]request{save}) })
	select {
	case outcome := <-save.saved:
		return outcome
	case <-s.ctx.Done():
		return OutcomeUnavailable
	}
}

// followUpsRefused reports whether an unanswered ack may be why the stream ended with this error.
func (s *stream) followUpsRefused(err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, request := range s.unanswered {
		if request.followUpsRefused(err) {
			return true
		}
	}
	return false
}

// renew sends Extends. If nothing has arrived since the last ones, the stream is dead.
func (s *stream) renew(requests []request) {
	if s.quiet.Swap(true) {
		s.close(errSilent)
		return
	}
	s.change(func() { s.enqueueAll(requests) })
}

// run returns why the stream ended. It calls receive with each response and, for an answer, its request.
func (s *stream) run(receive func(*pb.ConsumeResponse, request)) error {
	silenceLimit := subscribeTimeout
	silence := time.AfterFunc(silenceLimit, func() { s.close(errSilent) })
	defer silence.Stop()

	call, err := s.endpoint.Consume(s.ctx)
	if err == nil {
		go s.write(call)
	}
	for err == nil {
		var response *pb.ConsumeResponse
		if response, err = call.Recv(); err != nil {
			break
		}
		s.quiet.Store(false)
		silence.Stop()

		s.mu.Lock()
		request := s.unanswered[response.RequestId]
		delete(s.unanswered, response.RequestId)
		if s.pauseID != 0 && response.RequestId == s.pauseID {
			s.paused.Store(true)
		}
		s.mu.Unlock()

		if settings := response.GetSubscribed(); settings != nil {
			silenceLimit = missedHeartbeats * cmp.Or(settings.HeartbeatInterval.AsDuration(), subscribeTimeout)
		}
		receive(response, request)
		silence.Reset(silenceLimit)
	}
	s.close(err)
	return context.Cause(s.ctx)
}

func (s *stream) write(call pb.GatewayService_ConsumeClient) {
	for {
		s.mu.Lock()
		s.enqueueAll(settlements("", s.outbox))
		queued := s.queued
		s.queued, s.outbox = nil, nil
		s.mu.Unlock()

		for _, proto := range queued {
			if call.Send(proto) != nil {
				return // The reader gets the error.
			}
		}
		select {
		case <-s.wake:
			// Let other handlers add their acks. Send does not block, so otherwise each would go alone.
			runtime.Gosched()
		case <-s.ctx.Done():
			return
		}
	}
}
