//! Compiles `proto/` with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let files = fs::read_dir("proto/ackgate/v1")?.map(|entry| entry.map(|entry| entry.path()));
    let descriptors = protox::compile(files.collect::<Result<Vec<_>, _>>()?, ["proto"])?;
    let reflection = PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(reflection, prost::Message::encode_to_vec(&descriptors))?;
    tonic_prost_build::configure().bytes(".").btree_map(".").compile_fds(descriptors)?;
    Ok(())
}
