//! The block formats, against blocks worked out from their layout and against GGUF's own Python package.

mod gguf_package;
mod known_blocks;
