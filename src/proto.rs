//! The API's messages, clients and servers, generated from `proto/`.
#![allow(clippy::large_enum_variant)]

include!(concat!(env!("OUT_DIR"), "/ackgate.v1.rs"));

/// The encoded descriptors that gRPC reflection serves.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
