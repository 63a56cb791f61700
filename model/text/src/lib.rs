//! Text on its way into and out of a model: tokenizers, chat templates, reply parsers and grammars.

mod chat;

pub use chat::{Chat, Delta, Format, Message, Role, Thinking, Tool, ToolCall, ToolChoice};
