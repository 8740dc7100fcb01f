//! The one engine that checks every scheme. It does no I/O.
//!
//! Most schemes are templates, whose head is judged before the body is read (`head`, `engine`). The others
//! each have a parser (`protocol`), and share the check of what that finds (`envelope`).

mod engine;
mod envelope;
mod handshake;
mod head;
mod headers;
mod hints;
pub(crate) mod protocol;
mod time;
mod verified;

#[cfg(feature = "fetch")]
pub(crate) use self::envelope::{Envelope, KeyRef};
pub use self::verified::Verified;
pub(crate) use self::{
    engine::{Engine, Keys},
    handshake::{HANDSHAKE_LIMIT, Unsigned},
    head::Head,
    headers::{declared_length, read_id, without_repeats},
};
