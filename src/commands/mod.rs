//! One file for each command.

mod bench;
mod eval;
mod plan;
mod run;
mod serve;
mod tokenize;
mod worker;

use std::io::{self, Write};

use anyhow::Result;
use baton_proto::ClusterKey;
use clap::Subcommand;
use tracing::level_filters::LevelFilter;

/// What every command's help says of `MODEL`.
const MODEL_HELP: &str =
    "A GGUF file, a folder of safetensors, owner/repo[:QUANT] on huggingface.co, or an Ollama name";

#[derive(Subcommand)]
pub enum Command {
    /// Answer one prompt, or chat
    Run(run::Arguments),
    /// Serve the APIs, and coordinate this machine's devices and any workers that join
    Serve(serve::Arguments),
    /// Lend this machine's devices to a coordinator
    Worker(worker::Arguments),
    /// Show where a model's layers would go, and how fast that would be
    Plan(plan::Arguments),
    /// Print a new cluster key
    Key,
    /// Measure a model's speed
    Bench(bench::Arguments),
    /// Compute logits or perplexity
    Eval(eval::Arguments),
    /// Print the tokens of a text or a conversation
    Tokenize(tokenize::Arguments),
}

impl Command {
    /// A process that keeps running says what it is doing. Any other has its own output for that.
    pub fn log_level(&self) -> LevelFilter {
        match self {
            Command::Serve(_) => LevelFilter::INFO,
            Command::Worker(arguments) if !arguments.spawned => LevelFilter::INFO,
            _ => LevelFilter::WARN,
        }
    }

    pub async fn run(self) -> Result<()> {
        match self {
            Command::Run(arguments) => run::run(arguments).await,
            Command::Serve(arguments) => serve::run(arguments).await,
            Command::Worker(arguments) => worker::run(arguments).await,
            Command::Plan(arguments) => plan::run(arguments).await,
            Command::Key => print(ClusterKey::generate().reveal()),
            Command::Bench(arguments) => bench::run(arguments).await,
            Command::Eval(arguments) => eval::run(arguments).await,
            Command::Tokenize(arguments) => tokenize::run(arguments).await,
        }
    }
}

/// Writes a line of results. Unlike `println!`, it doesn't panic when the reader has gone.
fn print(line: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}
