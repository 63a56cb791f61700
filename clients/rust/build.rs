//! Generates the messages with protox, so that building needs no `protoc`.

use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `proto/baton/v1` is a link, which `cargo package` follows and a checkout on Windows may lack.
    let root = if Path::new("proto/baton/v1").is_dir() { "proto" } else { "../../proto" };
    println!("cargo::rerun-if-changed={root}/baton/v1");
    let files = protox::compile(["baton/v1/service.proto"], [root])?;
    tonic_prost_build::configure().build_client(false).build_server(false).compile_fds(files)?;
    Ok(())
}
