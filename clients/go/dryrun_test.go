package ackgate_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"ackgate"
)

func ExampleDryRun() {
	handle := func(_ context.Context, m *ackgate.Message) error {
		var order struct{ Cancelled bool }
		if err := m.JSON(&order); err != nil || !order.Cancelled {
			return err
		}
		return ackgate.Reject("order was cancelled")
	}
	message := ackgate.Message{Publication: ackgate.Publication{Body: []byte(`{"cancelled": true}`)}}

	verdict := ackgate.DryRun(context.Background(), handle, message)

	fmt.Printf("%s: %s", verdict.Action, verdict.Reason)
	// Output: reject: order was cancelled
}

const day = 24 * time.Hour

func retry(reason string, delay time.Duration) ackgate.Verdict {
	return ackgate.Verdict{Action: ackgate.ActionRetry, Reason: reason, Delay: delay}
}

func TestAHandlersErrorChoosesTheVerdict(t *testing.T) {
	for err, want := range map[error]ackgate.Verdict{
		nil:                                       {Action: ackgate.ActionAck},
		errors.New("down"):                        retry("down", 0),
		errors.New("not \xff UTF-8"):              retry("not \uFFFD UTF-8", 0),
		errors.New(strings.Repeat("€", 1000)):     retry(strings.Repeat("€", 341), 0),
		ackgate.Retry("busy", time.Second):        retry("busy", time.Second),
		ackgate.Retry("", -time.Second):           retry("", 0),
		ackgate.Retry("", 31*day):                 retry("", 30*day),
		ackgate.Snooze(time.Minute):               {Action: ackgate.ActionSnooze, Delay: time.Minute},
		ackgate.Snooze(31 * day):                  {Action: ackgate.ActionSnooze, Delay: 30 * day},
		ackgate.ErrRequeue:                        {Action: ackgate.ActionRequeue},
		ackgate.ErrDiscard:                        {Action: ackgate.ActionDiscard},
		fmt.Errorf("7: %w", ackgate.Reject("no")): {Action: ackgate.ActionReject, Reason: "7: no"},
	} {
		handle := func(context.Context, *ackgate.Message) error { return err }
		equal(t, ackgate.DryRun(t.Context(), handle, ackgate.Message{}), want)
	}
}

func TestAPanicIsRetried(t *testing.T) {
	handle := func(context.Context, *ackgate.Message) error { panic("a bug") }
	equal(t, ackgate.DryRun(t.Context(), handle, ackgate.Message{}), retry("panic: a bug", 0))
}

func TestABatchsResultSettlesOnlyWhatItsHandlerLeft(t *testing.T) {
	verdicts := ackgate.DryRunBatch(t.Context(), func(_ context.Context, batch []*ackgate.Message) error {
		batch[0].Ack()
		batch[0].Reject("too late")
		return errors.New("down")
	}, ackgate.Message{}, ackgate.Message{})

	if !slices.Equal(verdicts, []ackgate.Verdict{{Action: ackgate.ActionAck}, retry("down", 0)}) {
		t.Errorf("got %v", verdicts)
	}
}

func TestOnceRevokedNilStillAcksAndAFailureSendsNothing(t *testing.T) {
	for result, want := range map[error]ackgate.Verdict{nil: {Action: ackgate.ActionAck}, context.Canceled: {}} {
		ctx, revoke := context.WithCancel(t.Context())
		equal(t, ackgate.DryRun(ctx, func(ctx context.Context, _ *ackgate.Message) error {
			revoke()
			<-ctx.Done()
			failsWith(t, context.Cause(ctx), ackgate.ErrRevoked)
			return result
		}, ackgate.Message{}), want)
	}
}

type brokenError struct{ cause error }

func (e *brokenError) Error() string { panic(e) }
func (e *brokenError) Unwrap() error { return e.cause }

func TestHoweverAHandlerEndsItsVerdictIsWhatItMeant(t *testing.T) {
	reject := func(reason string) ackgate.Verdict {
		return ackgate.Verdict{Action: ackgate.ActionReject, Reason: reason}
	}
	cycle := &brokenError{}
	cycle.cause = cycle
	const broken = "*ackgate_test.brokenError"
	for name, c := range map[string]struct {
		end  func() error
		want ackgate.Verdict
	}{
		"joined":       {func() error { return errors.Join(errors.New("a"), ackgate.Reject("b")) }, reject("a\nb")},
		"disagreement": {func() error { return fmt.Errorf("%w, %w", ackgate.ErrDiscard, ackgate.Retry("busy", time.Second)) }, retry("discard, busy", time.Second)},
		"no text":      {func() error { return errors.New("") }, retry("*errors.errorString", 0)},
		"typed nil":    {func() error { return (*brokenError)(nil) }, retry(broken, 0)},
		"cycle":        {func() error { return cycle }, retry(broken, 0)},
		"broken text":  {func() error { return &brokenError{ackgate.Reject("b")} }, reject(broken)},
		"panic reject": {func() error { panic(ackgate.Reject("b")) }, reject("b")},
		"panic broken": {func() error { panic(cycle) }, retry("panic: "+broken, 0)},
		"panic nil":    {func() error { panic(nil) }, retry("panic: "+new(runtime.PanicNilError).Error(), 0)},
	} {
		t.Run(name, func(t *testing.T) {
			handle := func(context.Context, *ackgate.Message) error { return c.end() }
			equal(t, ackgate.DryRun(t.Context(), handle, ackgate.Message{}), c.want)
		})
	}
}

func TestRejectfWrapsAnErrorAndOverridesIt(t *testing.T) {
	for _, cause := range []error{errors.New("no stock"), ackgate.Retry("no stock", time.Second)} {
		err := ackgate.Rejectf("order %d: %w", 7, cause)
		failsWith(t, err, cause)
		handle := func(context.Context, *ackgate.Message) error { return err }
		want := ackgate.Verdict{Action: ackgate.ActionReject, Reason: "order 7: no stock"}
		equal(t, ackgate.DryRun(t.Context(), handle, ackgate.Message{}), want)
	}
}

func TestADryRunsMessageCanBeJSON(t *testing.T) {
	message := ackgate.Message{Publication: ackgate.Publication{JSON: []int{7}}}
	verdict := ackgate.DryRun(t.Context(), func(_ context.Context, m *ackgate.Message) error {
		return ackgate.Rejectf("%s %s", m.ContentType, m.Body)
	}, message)
	equal(t, verdict.Reason, "application/json [7]")
}
