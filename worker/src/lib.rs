//! The worker, which runs shards on this machine's devices.
//!
//! Internal to Baton: nothing here is a stable interface.
