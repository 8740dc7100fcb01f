//! The public API, tested as users call it. One binary, so that it links once.

mod answers;
mod bodies;
mod budget;
mod chaos;
mod claims;
mod dedup;
mod diagnosis;
mod events;
mod grpc;
mod handshakes;
mod headers;
mod interop;
mod keys;
mod kit;
mod manual;
mod presets;
mod secrets;
mod senders;
mod servers;
mod setup;
mod signing;
mod stores;
mod support;
mod tenants;
mod urls;
mod vectors;
