//! The `ackgate` command.

mod health;
mod logs;
mod serve;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::ConfigError;

const BAD_USAGE: u8 = 2;

/// A gRPC gateway that gives workers in any language safe RabbitMQ consumption.
#[derive(Parser)]
#[command(name = "ackgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the gateway
    Serve(serve::Settings),
    /// Exit with 0 if a gateway on this host is ready; for a container's health check
    Health(health::Options),
}

pub fn main() -> ExitCode {
    let Err(error) = execute(Cli::parse().command) else { return ExitCode::SUCCESS };
    eprintln!("ackgate: {error:#}");
    if error.is::<ConfigError>() { BAD_USAGE.into() } else { ExitCode::FAILURE }
}

fn execute(command: Command) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(async {
        match command {
            Command::Serve(settings) => serve::run(settings).await,
            Command::Health(options) => health::run(options).await,
        }
    });
    // Dropping it would wait for any name lookup that is stuck.
    runtime.shutdown_background();
    result
}
