//! What must hold for any input. The fuzz targets and the seeded tests call the same functions.
//!
//! Each builds its case from the bytes that it is given, and panics if the public API breaks a promise.

mod fields;
mod forms;
mod headers;
mod input;
mod json;
#[cfg(feature = "fetch")]
mod key_urls;
mod keys;
mod objects;
mod offsets;
pub(crate) mod reach;
mod secrets;
pub(crate) mod senders;
#[cfg(feature = "rfc9421")]
mod signature_base;
pub(crate) mod support;
mod times;
#[cfg(feature = "jws")]
mod tokens;
mod verifier;

#[cfg(feature = "fetch")]
pub use self::key_urls::key_urls;
#[cfg(feature = "rfc9421")]
pub use self::signature_base::signature_base;
#[cfg(feature = "jws")]
pub use self::tokens::tokens;
pub use self::{
    fields::fields, forms::forms, headers::headers, json::json, keys::keys, offsets::offsets,
    secrets::secrets, times::times, verifier::verifier,
};
