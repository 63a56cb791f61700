//! The CPU backend.
//!
//! Internal to Baton: nothing here is a stable interface.
