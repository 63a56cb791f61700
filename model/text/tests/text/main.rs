//! Tests of the crate through its public interface.

mod built_in;
mod damage;
mod families;
mod fixtures;
mod grammars;
mod published;
mod replies;
mod schemas;
mod templates;
mod tokenizers;
