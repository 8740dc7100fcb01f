//! The `tower-webhook` command, run as a real process against servers on loopback.

mod destinations;
mod expected_secret;
mod filters;
mod forget;
mod headers;
mod inbox;
mod interop;
mod key_sources;
mod listen;
mod ordering;
mod outbox;
mod overload;
mod pauses;
mod schemes;
mod secrets;
mod send;
#[path = "../servers/mod.rs"]
mod servers;
mod support;
mod verify;
