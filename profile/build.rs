//! Compiles the protobuf schemas with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=proto");
    let schemas = ["pprof/profile.proto", "warpwatch/v1/batch.proto", "warpwatch/v1/ingest.proto"];
    let files = protox::compile(schemas, ["proto"])?;
    tonic_prost_build::configure().build_transport(false).btree_map(".").compile_fds(files)?;
    Ok(())
}
