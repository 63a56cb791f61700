//! Tensor types, ops, the graph, sizing and the backend trait.
//!
//! Internal to Baton: nothing here is a stable interface.
