//! The planner, which decides which layers go where.
//!
//! Internal to Baton: nothing here is a stable interface.
