//! The coordinator's scheduler, membership and loaded models.
//!
//! Internal to Baton: nothing here is a stable interface.
