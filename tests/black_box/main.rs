//! Tests of the `baton` binary as its users meet it: processes, sockets and files.

mod bad_input;
mod grpc;
mod harness;
mod logits;
mod run;
mod workers;
