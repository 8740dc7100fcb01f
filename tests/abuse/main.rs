//! Bad input at scale, against an axum server on loopback with the layer's default settings.
//!
//! `cargo test --test abuse -- --nocapture` prints the figures.

mod client;
mod input;
mod meter;
mod server;
mod uploads;
