//! Senders that need more than a template: fetched keys, settings, open bodies and a check of one's own.
//!
//! Every scheme with fetched keys gets a fetcher that reaches only a server on loopback.

mod floods;
mod handshakes;
mod inbox;
mod key_server;
mod key_sources;
mod keys;
mod open_bodies;
mod own_check;
mod settings;
mod signing;
#[allow(dead_code, unused_imports, reason = "the suite uses the rest")]
#[path = "../suite/support/mod.rs"]
mod support;
mod tenants;
