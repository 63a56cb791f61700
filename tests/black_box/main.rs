//! Tests of the `baton` binary as its users meet it: processes, sockets and files.

mod bad_input;
mod batching;
mod cluster;
mod completion;
mod grpc;
mod harness;
mod logits;
#[cfg(target_os = "linux")]
mod networks;
mod plan;
mod run;
mod workers;
