package ackgate

import (
	"errors"
	"strings"
	"time"
)

// An Action says what becomes of a message.
type Action string

// The actions, as [Message] has them for methods.
const (
	ActionAck     Action = "ack"
	ActionRetry   Action = "retry"
	ActionReject  Action = "reject"
	ActionRequeue Action = "requeue"
	ActionDiscard Action = "discard"
)

// A Verdict is an action with its details.
type Verdict struct {
	Action Action
	Reason string
	Delay  time.Duration // Zero: the queue's.
}

const (
	longestReason = 1024
	longestDelay  = 24 * time.Hour
)

// nack fits a verdict to the gateway's limits, since a malformed one would end the stream.
func nack(action Action, reason string, delay time.Duration) Verdict {
	reason = strings.ToValidUTF8(reason, "\uFFFD")
	if len(reason) > longestReason {
		reason = strings.ToValidUTF8(reason[:longestReason], "")
	}
	return Verdict{action, reason, min(max(delay, 0), longestDelay)}
}

type nackError struct {
	action Action
	text   string
	delay  time.Duration
}

func (e *nackError) Error() string { return e.text }

var (
	// ErrRequeue, from a handler, gives the message back with no attempt counted.
	ErrRequeue error = &nackError{action: ActionRequeue, text: "requeue"}
	// ErrDiscard, from a handler, throws the message away.
	ErrDiscard error = &nackError{action: ActionDiscard, text: "discard"}
)

// Reject makes the error by which a handler dead-letters its message now. It may be wrapped, and
// the reason is then the whole text.
func Reject(reason string) error {
	return &nackError{action: ActionReject, text: reason}
}

// Retry makes an error that fails this attempt like any other, and delays the next by at least
// delay, up to 24 hours. Zero means the queue's delay.
func Retry(reason string, delay time.Duration) error {
	return &nackError{action: ActionRetry, text: reason, delay: delay}
}

// verdictOn also reports whether the handler chose the verdict, rather than just failing.
func verdictOn(err error) (verdict Verdict, chosen bool) {
	if err == nil {
		return Verdict{Action: ActionAck}, true
	}
	choice, chosen := errors.AsType[*nackError](err)
	switch {
	case !chosen:
		return nack(ActionRetry, err.Error(), 0), false
	case choice.action == ActionRequeue || choice.action == ActionDiscard:
		return Verdict{Action: choice.action}, true
	default:
		return nack(choice.action, err.Error(), choice.delay), true
	}
}
