//! The cluster protocol and its transport.
//!
//! Internal to Baton: nothing here is a stable interface.
