package ackgate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// An Action says what becomes of a message.
type Action string

// Each action is also a method of [Message].
const (
	ActionAck     Action = "ack"
	ActionRetry   Action = "retry"
	ActionReject  Action = "reject"
	ActionRequeue Action = "requeue"
	ActionDiscard Action = "discard"
	ActionSnooze  Action = "snooze"
)

// A Verdict is what the gateway is asked to do with a message.
type Verdict struct {
	Action Action
	Reason string
	Delay  time.Duration // Zero, for a retry: the queue's.
}

const (
	maxReasonBytes    = 1024
	maxDelay          = 30 * 24 * time.Hour
	maxErrorsSearched = 10_000
)

// If a handler's error joins several of these, the one that is first here wins.
var safestFirst = []Action{ActionRetry, ActionSnooze, ActionRequeue, ActionReject, ActionDiscard}

// nack fits a verdict to the gateway's limits, since a malformed one would end the stream.
func nack(action Action, reason string, delay time.Duration) Verdict {
	reason = strings.ToValidUTF8(reason, "\uFFFD")
	if len(reason) > maxReasonBytes {
		reason = strings.ToValidUTF8(reason[:maxReasonBytes], "")
	}
	return Verdict{action, reason, min(max(delay, 0), maxDelay)}
}

type nackError struct {
	action     Action
	text       string
	delay      time.Duration
	cause      error
	checkpoint []byte // Nil if there is none.
}

func (e *nackError) Error() string { return e.text }
func (e *nackError) Unwrap() error { return e.cause }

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

// Rejectf is [Reject] with a reason formatted as by [fmt.Errorf], so %w wraps an error. The message
// is dead-lettered even if the wrapped error asks for something else.
func Rejectf(format string, args ...any) error {
	cause := fmt.Errorf(format, args...)
	return &nackError{action: ActionReject, text: cause.Error(), cause: cause}
}

// Retry makes an error that fails this attempt like any other, and delays the next by at least
// delay, up to 30 days. Zero means the queue's delay.
func Retry(reason string, delay time.Duration) error {
	return &nackError{action: ActionRetry, text: reason, delay: delay}
}

// Snooze makes the error by which a handler has its message come again after delay, up to 30 days,
// with no attempt counted.
func Snooze(delay time.Duration) error {
	return &nackError{action: ActionSnooze, text: "snooze", delay: delay}
}

// WithCheckpoint wraps a handler's error, such as [ErrRequeue] or that of [Snooze] or [Retry], so
// that its nack also saves a checkpoint. An ordinary error counts as Retry, and nil stays nil.
//
// The checkpoint is left out, with a warning in the log, if the error settles a batch of several
// messages or if [Message.SaveCheckpoint] would refuse it.
func WithCheckpoint(err error, data []byte) error {
	if err == nil {
		return nil
	}
	verdict, _ := verdictOn(err)
	// Not nil even for empty data, so that the mistake is logged.
	checkpoint := append([]byte{}, data...)
	return &nackError{action: verdict.Action, text: textOf(err), delay: verdict.Delay, cause: err, checkpoint: checkpoint}
}

// verdictOn also returns the error by which the handler chose a nack, if it did not just fail.
func verdictOn(err error) (Verdict, *nackError) {
	if err == nil {
		return Verdict{Action: ActionAck}, nil
	}
	switch choice := findNack(err); {
	case choice == nil:
		return nack(ActionRetry, textOf(err), 0), nil
	case choice.action == ActionRequeue || choice.action == ActionDiscard:
		return Verdict{Action: choice.action}, choice
	case choice.action == ActionSnooze:
		return nack(ActionSnooze, "", choice.delay), choice
	case err == error(choice):
		return nack(choice.action, choice.text, choice.delay), choice
	default:
		return nack(choice.action, textOf(err), choice.delay), choice
	}
}

// verdictOnPanic is [verdictOn] for the value of a panic.
func verdictOnPanic(value any) (Verdict, *nackError) {
	if err, ok := value.(error); ok && findNack(err) != nil {
		return verdictOn(err)
	}
	return nack(ActionRetry, "panic: "+textOf(value), 0), nil
}

// findNack finds what the handler asked for, by this error or one that it wraps. Unlike errors.As,
// it looks at every joined error, and survives a cycle or a method that panics.
func findNack(err error) (choice *nackError) {
	defer func() { _ = recover() }()
	pending := []error{err}
	for i := 0; i < min(len(pending), maxErrorsSearched); i++ {
		found, _ := pending[i].(*nackError)
		if custom, ok := pending[i].(interface{ As(any) bool }); ok {
			custom.As(&found)
		}
		if found != nil && (choice == nil || slices.Index(safestFirst, found.action) < slices.Index(safestFirst, choice.action)) {
			choice = found
		}
		switch wrapper := pending[i].(type) {
		case *nackError: // It overrides whatever it wraps.
		case interface{ Unwrap() error }:
			pending = append(pending, wrapper.Unwrap())
		case interface{ Unwrap() []error }:
			pending = append(pending, wrapper.Unwrap()...)
		}
	}
	return choice
}

// textOf falls back on the value's type, if its text is empty or its Error method panics.
func textOf(value any) (text string) {
	defer func() {
		_ = recover()
		text = cmp.Or(text, fmt.Sprintf("%T", value))
	}()
	if err, ok := value.(error); ok {
		return err.Error()
	}
	return fmt.Sprint(value)
}
