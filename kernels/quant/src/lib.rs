//! Block formats.
//!
//! Internal to Baton: nothing here is a stable interface.
