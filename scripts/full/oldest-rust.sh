# The crate compiles on the rust-version that Cargo.toml names.
CARGO_TARGET_DIR=$DEV/oldest-target with_tool rust-oldest cargo check --locked
