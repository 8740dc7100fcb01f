//! What must hold for any input. The fuzz targets and the seeded tests call the same functions.
//!
//! Each builds its case from the bytes that it is given, and panics if the public API breaks a promise.

mod forms;
mod headers;
mod input;
mod json;
mod keys;
pub(crate) mod reach;
mod secrets;
pub(crate) mod senders;
pub(crate) mod support;
mod times;
mod verifier;

pub use self::{
    forms::forms, headers::headers, json::json, keys::keys, secrets::secrets, times::times,
    verifier::verifier,
};
