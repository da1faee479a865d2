//! A push's window against model endpoints. Only that rule runs here: the rest is an ordinary stream.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use ackgate::lease::{
    Time,
    push::{Load, Window},
};
use fastrand::Rng;

use crate::simulation::{millis, seconds};

const CEILING: u32 = 64;

/// `endpoint` takes the time and the requests that it has, this one included. It says how long the
/// reply takes, and what it shows. Returns each request's time and that number.
fn run(length: u64, mut endpoint: impl FnMut(Time, u32) -> (Duration, Load)) -> Vec<(Time, u32)> {
    let (mut window, mut now) = (Window::new(CEILING), Time::ZERO);
    let (mut replies, mut requests) = (BTreeMap::new(), Vec::new());
    while now < seconds(length) {
        while window.paused_until(now).is_none() && replies.len() < window.size() as usize {
            let at_once = replies.len() as u32 + 1;
            let (takes, load) = endpoint(now, at_once);
            replies.insert((now + takes, requests.len()), ((now, window.size()), load));
            requests.push((now, at_once));
        }
        assert!((1..=CEILING).contains(&window.size()));
        match replies.pop_first() {
            Some(((at, _), (sent, load))) => {
                now = at;
                window.replied(sent, load, now);
            }
            None => now = window.paused_until(now).unwrap(),
        }
    }
    requests
}

fn fails_if(is_overloaded: bool) -> Load {
    if is_overloaded { Load::Failed } else { Load::Normal }
}

/// How many requests were sent in those seconds, and how many ran at once on average.
fn during(requests: &[(Time, u32)], span: Range<u64>) -> (u32, u32) {
    let within = requests.iter().filter(|(at, _)| span.contains(&at.as_secs()));
    let (count, total) = within.fold((0, 0), |(count, total), it| (count + 1, total + it.1));
    (count, total / count.max(1))
}

#[test]
fn a_well_endpoint_gets_nearly_the_ceiling_however_its_times_vary() {
    for seed in 0..20 {
        let (mut rng, longest) = (Rng::with_seed(seed), [100, 2000, 20_000][seed as usize % 3]);
        let requests =
            run(longest / 10, |_, _| (millis(rng.u64(1..longest)), fails_if(rng.u32(..200) == 0)));

        assert!(during(&requests, 0..u64::MAX).1 >= CEILING * 9 / 10, "seed {seed}");
    }
}

#[test]
fn an_endpoint_that_is_down_is_left_nearly_alone_until_it_is_back() {
    let requests = run(80, |now, _| (millis(10), fails_if((5..65).contains(&now.as_secs()))));

    assert!(during(&requests, 5..65).0 < 4 * CEILING);
    assert!(during(&requests, 10..65).0 <= 30);
    assert_eq!(during(&requests, 75..80).1, CEILING);
}

#[test]
fn snoozes_slow_new_messages_a_little_and_those_that_come_back_not_at_all() {
    for (load, least, most) in [(Load::Snoozed, 45, 50), (Load::SnoozedAgain, 4999, 5001)] {
        let (count, at_once) = during(&run(10, |_, _| (millis(1), load)), 5..10);

        assert!((least..=most).contains(&count) && at_once == 1, "{load:?}: {count}");
    }
}

#[test]
fn it_stays_near_what_an_endpoint_can_take() {
    let refusing =
        run(60, |_, at_once| (millis(if at_once > 10 { 1 } else { 50 }), fails_if(at_once > 10)));
    let refused = refusing.iter().filter(|(_, at_once)| *at_once > 10).count();
    assert!((7..=10).contains(&during(&refusing, 5..60).1));
    assert!(refused * 20 < refusing.len(), "{refused} of {}", refusing.len());

    // From the 5th second to the 60th, it works on one request at a time.
    let queueing = run(80, |now, at_once| {
        let ahead = if (5..60).contains(&now.as_secs()) { at_once } else { 1 };
        (millis(50) * ahead, Load::Normal)
    });
    assert!(during(&queueing, 20..60).1 <= 10);
    assert_eq!(during(&queueing, 70..80).1, CEILING);
}

#[test]
fn work_that_has_become_slower_gets_the_ceiling_again() {
    let requests =
        run(120, |now, _| (millis(if now < seconds(5) { 20 } else { 2000 }), Load::Normal));

    assert!(requests.iter().any(|(at, at_once)| *at > seconds(5) && *at_once == 1));
    assert_eq!(during(&requests, 60..120).1, CEILING);
}
