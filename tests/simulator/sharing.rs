//! How closely and how evenly replicas use a limit. Only the limiters and the store's rules run here.

use std::time::Duration;

use ackgate::lease::{
    Policy, Time,
    limits::{Limiter, Limits, Rate, SharedLimits, Usage},
};

use crate::simulation::{millis, seconds};

/// Each replica has one session, which can hold that many leases and never lacks messages. Each lease
/// lasts for `work`. Returns the times of each replica's hand-outs.
fn run(policy: Policy, windows: &[u32], work: Duration, length: Duration) -> Vec<Vec<Time>> {
    let (limits, mut store) = (Limits::of(&policy).unwrap(), SharedLimits::default());
    let replica = |issuer| (Limiter::new(limits, issuer), None, Vec::<Time>::new(), 0);
    let mut replicas: Vec<_> = (0..windows.len() as u64).map(replica).collect();
    for now in (1..=length.as_millis() as u64).map(millis) {
        for ((limiter, reply, times, finished), window) in replicas.iter_mut().zip(windows) {
            limiter.join(0);
            reply.take().into_iter().for_each(|reply| limiter.answered(Ok(reply), now));
            let ended = times[*finished..].partition_point(|at| *at + work <= now);
            *finished += ended;
            let wanted = window - (times.len() - *finished) as u32;
            limiter.report(0, Usage { wanted, ended: ended as u32, ..Usage::default() }, now);
            let handed_out = limiter.take_permits(0);
            limiter.report(
                0,
                Usage { wanted: wanted - handed_out, handed_out, ..Usage::default() },
                now,
            );
            times.extend((0..handed_out).map(|_| now));
            *reply = limiter.next_sync(now).map(|sync| store.apply(0, &limits, &sync, now));
        }
    }
    replicas.into_iter().map(|(_, _, times, _)| times).collect()
}

fn assert_even(times: &[Vec<Time>], expected: f64, tolerance: f64) {
    let counts: Vec<_> = times.iter().map(|times| times.len() as f64).collect();
    let total: f64 = counts.iter().sum();
    assert!((total / expected - 1.0).abs() <= tolerance, "{counts:?} should add up to {expected}");
    assert!(counts.iter().all(|count| *count >= total / counts.len() as f64 * 0.6), "{counts:?}");
}

#[test]
fn a_rate_is_kept_within_5_percent_and_no_replica_is_starved() {
    for (count, period, length) in
        [(20, 1, 10), (3, 1, 10), (1000, 1, 10), (5000, 1, 3), (10, 60, 300)]
    {
        for windows in [&[200][..], &[200, 200], &[1000, 100, 100]] {
            let rate_limit = Some(Rate { count, period: seconds(period) });
            let times = run(
                Policy { rate_limit, ..Policy::default() },
                windows,
                millis(5),
                seconds(length),
            );

            assert_even(&times, f64::from(count) * length as f64 / period as f64, 0.05);
            let mut all = times.concat();
            all.sort();
            let in_a_period = |(first, at): (usize, &Time)| {
                all.partition_point(|it| *it < *at + seconds(period)) - first
            };
            let most = all.iter().enumerate().map(in_a_period).max().unwrap() as u32;
            assert!(most <= count + 1 + count / 10, "{most} in one period at {count}, {windows:?}");
        }
    }
}

#[test]
fn a_cap_is_used_and_no_replica_is_starved() {
    for (cap, work, tolerance) in [(50, 40, 0.05), (50, 5, 0.05), (5, 40, 0.15), (1, 40, 0.25)] {
        for windows in [&[100][..], &[100, 100], &[1000, 30, 30]] {
            let policy = Policy { max_in_flight: Some(cap), ..Policy::default() };
            let times = run(policy, windows, millis(work), seconds(10));

            assert_even(&times, f64::from(cap) * 10_000.0 / work as f64, tolerance);
        }
    }
}
