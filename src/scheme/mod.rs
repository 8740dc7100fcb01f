//! How a sender signs its deliveries, as data.
//!
//! Each function here returns the [`Scheme`] of one sender, and [`Scheme::new`] describes any other
//! with the same builder methods. Where those do not suffice, write a [`Check`]. The [manual](crate::manual::senders) has a table of them all.

mod check;
mod compiled;
#[cfg(feature = "config")]
mod config;
mod content;
mod definition;
mod detect;
pub(crate) mod entries;
#[cfg(feature = "fetch")]
mod fetcher;
mod field;
mod format;
mod handshake;
mod header_set;
mod id_bounds;
mod presets;
mod protocol;
mod query;
mod receiver;
mod replies;
#[cfg(test)]
mod table;
pub(crate) mod url;
mod validate;

#[cfg(any(feature = "diagnosis", feature = "testing"))]
pub(crate) use self::content::FORM;
#[cfg(feature = "fetch")]
pub use self::fetcher::{Documents, Fetcher};
#[cfg(feature = "x509")]
pub(crate) use self::receiver::PRODUCTION;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) use self::validate::is_foreign_path;
pub(crate) use self::{
    check::ErasedCheck,
    compiled::CompiledScheme,
    content::{Content, form_payload, is_labelled_form, sorted_form},
    definition::{IdNames, WithoutId},
    detect::senders_of,
    field::Place,
    format::SignatureFormat,
    handshake::Trust,
    header_set::{HeaderSet, Role},
    id_bounds::IdBounds,
    protocol::{EventNames, Jwt, JwtTimes, KeysFrom, Protocol},
    receiver::Receiver,
    replies::{Accepts, FailsWith, ReplyMatters},
};
pub use self::{
    check::{Check, Genuine},
    definition::Scheme,
    field::Field,
    format::{Algorithm, Encoding, KeyFormat, Part, TimeFormat, UrlForm},
    handshake::{Handshake, Reply},
    presets::*,
    protocol::Coverage,
    receiver::Setting,
};
#[cfg(feature = "fetch")]
pub(crate) use self::{fetcher::ErasedFetcher, receiver::sns_host};
