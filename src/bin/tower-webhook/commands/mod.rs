mod inbox;
mod listen;
mod outbox;
mod schemes;
mod secret;
mod send;
mod verify;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Print a new whsec_ secret
    Secret(secret::Arguments),
    /// List the built-in schemes, and the flags that each one needs
    Schemes(schemes::Arguments),
    /// Check one captured request, and tell why it is refused
    Verify(verify::Arguments),
    /// Sign a delivery and send it, as the sender would
    Send(send::Arguments),
    /// Receive deliveries, and print them or pass them on to another service
    Listen(Box<listen::Arguments>),
    /// Find the events in an inbox, and replay, pause or delete them
    Inbox(inbox::Arguments),
    /// Keep endpoints, publish messages to them, and deliver those with retries
    Outbox(outbox::Arguments),
}

impl Command {
    /// An error is a wrong call, or a set-up that cannot work.
    pub(crate) async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Secret(arguments) => secret::run(arguments),
            Self::Schemes(arguments) => schemes::run(arguments),
            Self::Verify(arguments) => verify::run(arguments).await,
            Self::Send(arguments) => send::run(arguments).await,
            Self::Listen(arguments) => listen::run(*arguments).await,
            Self::Inbox(arguments) => inbox::run(arguments).await,
            Self::Outbox(arguments) => outbox::run(arguments).await,
        }
    }
}
