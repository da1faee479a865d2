package ackgate

import (
	"context"
	"log/slog"
	"math"
	"slices"
	"sync"
	"time"
)

// A dispatcher gives deliveries to the user's code as slots come free.
type dispatcher struct {
	stopping  context.Context
	parent    context.Context // The parent of the handlers' contexts. It never ends.
	handler   BatchHandler    // Nil in manual mode.
	batchSize int
	batchWait time.Duration
	splits    bool
	log       *slog.Logger
	progress  notifier

	mu          sync.Mutex
	takeable    sync.Cond
	concurrency int
	fullBatch   int // Below batchSize if the gateway's prefetch would never let a batch reach that.
	waiting     []*lease
	// calls has, for each, the halves of a failed batch that run after it in its slot.
	calls          map[*handlerCall][][]*lease
	batchDue       *time.Timer
	paused, closed bool
}

func newDispatcher(stopping context.Context, handler BatchHandler, s consumeSettings, log *slog.Logger, progress notifier) *dispatcher {
	d := &dispatcher{
		stopping:    stopping,
		parent:      context.WithoutCancel(stopping),
		handler:     handler,
		batchSize:   s.batchSize,
		batchWait:   s.batchWait,
		splits:      s.splitFailedBatch,
		log:         log,
		progress:    progress,
		concurrency: s.concurrency,
		fullBatch:   s.batchSize,
		calls:       map[*handlerCall][][]*lease{},
	}
	d.takeable.L = &d.mu
	return d
}

func (d *dispatcher) idle() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.calls) == 0
}

func (d *dispatcher) prefetch() uint32 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return uint32(min(float64(d.concurrency)*float64(d.batchSize), math.MaxUint32))
}

func (d *dispatcher) resize(concurrency int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.concurrency = concurrency
	d.dispatch()
}

// granted takes the prefetch that the gateway has set.
func (d *dispatcher) granted(prefetch uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.fullBatch = int(min(int64(d.batchSize), int64(prefetch)))
	d.dispatch()
}

// setPaused refuses offers while it is true. A pause returns the leases that have not started.
func (d *dispatcher) setPaused(paused bool) (withdrawn []*lease) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.paused = paused
	return d.remove(func(*lease) bool { return paused })
}

// offer reports whether it took the leases.
func (d *dispatcher) offer(leases []*lease) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed || d.paused {
		return false
	}
	d.waiting = append(d.waiting, leases...)
	d.dispatch()
	return true
}

// take returns manual mode's next message, or nil once closed.
func (d *dispatcher) take() *Message {
	d.mu.Lock()
	defer d.mu.Unlock()
	for !d.closed {
		if leases := d.next(); leases != nil {
			d.calls[newHandlerCall(d.parent, leases, d.release)] = nil
			return leases[0].message
		}
		d.takeable.Wait()
	}
	return nil
}

// withdraw removes the leases that match and have not started.
func (d *dispatcher) withdraw(match func(*lease) bool) []*lease {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.remove(match)
}

// remove needs the lock.
func (d *dispatcher) remove(match func(*lease) bool) (removed []*lease) {
	collect := func(l *lease) bool {
		if !match(l) {
			return false
		}
		removed = append(removed, l)
		return true
	}
	for _, halves := range d.calls {
		for i, half := range halves {
			halves[i] = slices.DeleteFunc(half, collect)
		}
	}
	d.waiting = slices.DeleteFunc(d.waiting, collect)
	return removed
}

// close refuses further offers. It is called after the stopping context has ended.
func (d *dispatcher) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closed = true
	if d.batchDue != nil {
		d.batchDue.Stop()
	}
	d.takeable.Broadcast()
}

// cancelAll cancels every running handler, even one that has settled all its messages.
func (d *dispatcher) cancelAll(cause error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for call := range d.calls {
		call.cancel(cause)
	}
}

// split halves what a failed call has left. It reports false if the leases must go back instead.
func (d *dispatcher) split(c *handlerCall, leases []*lease) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed || d.paused {
		return false
	}
	// One that was revoked just now was not here to be withdrawn.
	leases = slices.DeleteFunc(leases, (*lease).lost)
	middle := len(leases) / 2
	d.calls[c] = slices.Insert(d.calls[c], 0, leases[:middle], leases[middle:])
	return true
}

// release frees the call's slot, or passes it to the next half.
func (d *dispatcher) release(c *handlerCall) {
	d.mu.Lock()
	defer d.mu.Unlock()
	halves := slices.DeleteFunc(d.calls[c], func(half []*lease) bool { return len(half) == 0 })
	delete(d.calls, c)
	if d.stopping.Err() != nil {
		d.waiting = append(d.waiting, slices.Concat(halves...)...) // The stop requeues these.
	} else if len(halves) > 0 {
		d.start(halves[0], halves[1:])
	}
	d.dispatch()
	d.progress.notify()
}

// dispatch needs the lock.
func (d *dispatcher) dispatch() {
	if d.handler == nil {
		d.takeable.Broadcast()
		return
	}
	for leases := d.next(); leases != nil; leases = d.next() {
		d.start(leases, nil)
	}
}

// start needs the lock. It takes a slot.
func (d *dispatcher) start(leases []*lease, halves [][]*lease) {
	call := newHandlerCall(d.parent, leases, nil)
	if d.splits && len(leases) > 1 {
		call.split = d.split
	}
	d.calls[call] = halves
	go func() {
		defer d.release(call)
		call.run(d.handler, d.log)
	}()
}

// next needs the lock. It takes the leases for one call, if a slot is free and they are ready.
func (d *dispatcher) next() []*lease {
	if len(d.waiting) == 0 || len(d.calls) >= d.concurrency || d.stopping.Err() != nil || d.waitsToFill() {
		return nil
	}
	taken := d.waiting[:min(d.batchSize, len(d.waiting))]
	leases := slices.Clone(taken)
	clear(taken) // Otherwise the array would keep their bodies in memory.
	d.waiting = d.waiting[len(taken):]
	return leases
}

// waitsToFill needs the lock. If the next batch must wait, it sets a timer for the end of that.
func (d *dispatcher) waitsToFill() bool {
	if len(d.waiting) >= d.fullBatch {
		return false
	}
	left := d.batchWait - time.Since(d.waiting[0].arrivedAt)
	if left <= 0 {
		return false
	}
	if d.batchDue != nil {
		d.batchDue.Stop()
	}
	d.batchDue = time.AfterFunc(left, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.dispatch()
	})
	return true
}
