//! Compiles `proto/` with protox, so that building needs no `protoc`.

use std::{env, error::Error, fs, path::PathBuf};

use prost_types::{FileDescriptorProto, field_descriptor_proto::Type};
use tonic_prost_build::Builder;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let files = fs::read_dir("proto/ackgate/v1")?.map(|entry| entry.map(|entry| entry.path()));
    let descriptors = protox::compile(files.collect::<Result<Vec<_>, _>>()?, ["proto"])?;
    let reflection = PathBuf::from(env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(reflection, prost::Message::encode_to_vec(&descriptors))?;
    let admin = descriptors.file.iter().filter(|file| file.name().ends_with("/admin.proto"));
    let builder = admin.fold(tonic_prost_build::configure(), with_json);
    builder.bytes(".").btree_map(".").compile_fds(descriptors)?;

    // What replicas send each other, and what they store, is no part of the API or of reflection.
    for name in ["peer", "stored"] {
        let descriptors = protox::compile([format!("ackgate/{name}/v1/{name}.proto")], ["proto"])?;
        let folder = PathBuf::from(env::var("OUT_DIR")?).join(name);
        fs::create_dir_all(&folder)?;
        let builder = tonic_prost_build::configure().build_client(false).build_server(false);
        let builder = builder.out_dir(folder).extern_path(".ackgate.v1", "crate::proto");
        builder.compile_fds(descriptors)?;
    }
    Ok(())
}

/// The commands print the admin messages as JSON, and the dashboard sends its requests so.
fn with_json(mut builder: Builder, file: &FileDescriptorProto) -> Builder {
    for message in &file.message_type {
        let path = format!(".ackgate.v1.{}", message.name());
        let derive = match path.ends_with("Request") || path.ends_with("Filter") {
            true => "#[derive(serde::Deserialize)] #[serde(default, deny_unknown_fields)]",
            false => "#[derive(serde::Serialize)]",
        };
        builder = builder.message_attribute(&path, derive);
        for field in message.field.iter().filter(|field| field.r#type() == Type::Enum) {
            let name = field.type_name().trim_start_matches(".ackgate.v1.");
            let as_word =
                format!("#[serde(serialize_with = \"crate::json::as_word::<{name}, _>\")]");
            builder = builder.field_attribute(format!("{path}.{}", field.name()), as_word);
        }
    }
    builder
}
