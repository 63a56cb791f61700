//! Tokenizers, chat templates, reply parsers and grammars.
//!
//! Internal to Baton: nothing here is a stable interface.
