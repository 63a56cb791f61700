//! The seeded table of op cases that every backend must pass.
//!
//! Internal to Baton: nothing here is a stable interface.
