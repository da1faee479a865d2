package ackgate

import (
	"strings"

	pb "ackgate/gen/ackgate/v1"
)

// A ConsumerStatus says whether a consumer can get messages.
type ConsumerStatus string

const (
	// StatusConnecting means that no gateway has accepted its stream yet, or that it is reconnecting.
	StatusConnecting ConsumerStatus = "connecting"
	// StatusFlowing means that it gets messages if the queue has any.
	StatusFlowing ConsumerStatus = "flowing"
	// StatusPaused means that [Consumer.Pause] was called.
	StatusPaused ConsumerStatus = "paused"
	// StatusStalled means that it is connected, but the gateway hands nothing out.
	StatusStalled ConsumerStatus = "stalled"
	// StatusStopped means that it is stopping, or has stopped.
	StatusStopped ConsumerStatus = "stopped"
	// StatusFailed means that an error is ending it, or has ended it.
	StatusFailed ConsumerStatus = "failed"
)

// A ConsumerState is a consumer's status at one moment, with its cause.
type ConsumerState struct {
	Status ConsumerStatus
	// Reason, when stalled, is the gateway's stream state, such as "store_down". It is "unknown" for
	// a state that only a newer gateway has.
	Reason string
	// Detail is for people: the error when failed, and the cause when connecting or stalled.
	Detail string
}

// IsReady reports whether the consumer is flowing, for a readiness probe.
func (s ConsumerState) IsReady() bool { return s.Status == StatusFlowing }

// A streamStatus is what a subscriber knows about its delivering stream.
type streamStatus struct {
	subscribed bool
	notice     *pb.Notice // Nil until the stream has had one.
	lastEnding string     // Why the stream before it stopped delivering.
}

func (s streamStatus) state() ConsumerState {
	switch {
	case !s.subscribed:
		return ConsumerState{Status: StatusConnecting, Detail: s.lastEnding}
	case s.notice == nil || s.notice.State == pb.StreamState_STREAM_STATE_FLOWING:
		return ConsumerState{Status: StatusFlowing}
	}
	reason := "unknown"
	if name, known := pb.StreamState_name[int32(s.notice.State)]; known {
		reason = strings.ToLower(strings.TrimPrefix(name, "STREAM_STATE_"))
	}
	return ConsumerState{Status: StatusStalled, Reason: reason, Detail: s.notice.Detail}
}
