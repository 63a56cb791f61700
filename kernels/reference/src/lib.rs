//! Every op in plain scalar f32.
//!
//! Internal to Baton: nothing here is a stable interface.
