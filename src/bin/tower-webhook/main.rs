//! The `tower-webhook` command. It reads arguments and prints; the logic is the library's.

// A module imports only from the groups above it.
mod file_limit;
mod input;
mod output;
mod signal;
mod url;

mod client;
mod diagnose;
mod format;
mod headers;
mod selection;
mod sender;
mod server;
mod store;

mod deliveries;
mod entries;
mod expected_secret;
mod forward;
mod key_sources;
mod log;
mod report;

mod commands;

use std::process::ExitCode;

use clap::{
    Parser,
    error::{ContextKind, ContextValue, ErrorKind},
};
use tower_webhook::__cli as util;

use crate::commands::Command;

/// Verify, send and receive webhooks.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exits 0 on success, 1 on a refusal or a failure, and 2 on a wrong call or set-up."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[tokio::main]
async fn main() -> ExitCode {
    let arguments = Arguments::try_parse().unwrap_or_else(|error| sanitize(error).exit());
    let code = arguments.command.run().await.unwrap_or_else(|error| {
        // The library's errors name its constructor for exact keys, which here is a flag.
        output::note(output::causes(&error).replace("Secret::from_bytes", "--raw-secret-file"));
        ExitCode::from(2)
    });
    output::flush();
    code
}

/// Makes clap's error safe to print. It quotes arguments as they are, and one may hold a secret, or
/// control characters that a script took from a sender.
fn sanitize(mut error: clap::Error) -> clap::Error {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidValue, ContextKind::InvalidSubcommand]
    {
        if let Some(ContextValue::String(text)) = error.get(kind)
            && output::escaped(text) != *text
        {
            error.insert(kind, ContextValue::String(output::escaped(text)));
            // clap's tip would quote the unescaped text again.
            error.remove(ContextKind::Suggested);
        }
    }
    // In `--secret old new`, the stray argument is a secret.
    let stray = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    if error.kind() == ErrorKind::UnknownArgument && !stray.starts_with('-') {
        error
            .insert(ContextKind::InvalidArg, ContextValue::String("<a value with no flag>".into()));
    }
    error
}
