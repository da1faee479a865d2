#![no_main]

#[path = "../../tests/properties/lease_id_laws.rs"]
mod lease_id_laws;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    lease_id_laws::round_trip(bytes);
    lease_id_laws::one_spelling(bytes);
});
