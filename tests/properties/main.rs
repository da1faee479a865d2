//! Laws that hold for any input, tried on seeded random bytes; `fuzz/` tries the same laws on bytes
//! that coverage guides. And the stored formats that need no server.

mod formats;
mod frame_laws;
mod frames;
mod lease_id_laws;

use std::panic;

use fastrand::Rng;

fn for_any_bytes(cases: u64, law: fn(&[u8])) {
    for seed in 0..cases {
        let mut rng = Rng::with_seed(seed);
        let mut bytes = vec![0; rng.usize(..600)];
        rng.fill(&mut bytes);
        assert!(panic::catch_unwind(|| law(&bytes)).is_ok(), "seed {seed} breaks the law");
    }
}

#[test]
fn a_lease_id_comes_back_whole_and_only_for_its_queue() {
    for_any_bytes(3000, lease_id_laws::round_trip);
}

#[test]
fn a_lease_id_has_one_spelling() {
    for_any_bytes(10_000, lease_id_laws::one_spelling);
}

#[test]
fn whatever_the_broker_delivers_is_readable_and_marked() {
    for_any_bytes(3000, frame_laws::deliveries_become_readable);
}

#[test]
fn the_filter_takes_any_bytes_in_any_pieces() {
    for_any_bytes(3000, frame_laws::pieces_do_not_matter);
}
