//! The public gRPC API.
//!
//! Internal to Baton: nothing here is a stable interface.
