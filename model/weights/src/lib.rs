//! Weight files and architectures.
//!
//! Internal to Baton: nothing here is a stable interface.
