//! Tests of the crate through its public interface.

mod built_in;
mod families;
mod fixtures;
mod grammars;
mod published;
mod replies;
mod templates;
mod tokenizers;
