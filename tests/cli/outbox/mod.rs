//! The `outbox` commands.

mod endpoints;
mod keys;
mod publish;
mod recovery;
mod run;
mod schema;
