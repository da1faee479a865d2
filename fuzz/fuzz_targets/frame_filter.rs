#![no_main]

#[path = "../../tests/properties/frame_laws.rs"]
mod frame_laws;
#[path = "../../tests/properties/frames.rs"]
mod frames;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    frame_laws::deliveries_become_readable(bytes);
    frame_laws::pieces_do_not_matter(bytes);
});
