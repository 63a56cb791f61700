//! The model store and downloads.
//!
//! Internal to Baton: nothing here is a stable interface.
