//! How a sender signs its deliveries, as data.
//!
//! Each function here returns the [`Scheme`] of one sender, and [`Scheme::new`] describes any other
//! with the same builder methods. The [manual](crate::manual::senders) has a table of them all.

mod compiled;
mod content;
mod definition;
mod detect;
pub(crate) mod entries;
mod field;
mod format;
mod handshake;
mod header_set;
mod id_bounds;
mod presets;
mod query;
mod replies;
#[cfg(test)]
mod table;
pub(crate) mod url;
mod validate;

#[cfg(any(feature = "diagnosis", feature = "testing"))]
pub(crate) use self::content::FORM;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) use self::validate::is_foreign_path;
pub(crate) use self::{
    compiled::CompiledScheme,
    content::{Content, is_labelled_form, sorted_form},
    definition::{IdNames, WithoutId},
    detect::senders_of,
    field::Place,
    format::SignatureFormat,
    handshake::Trust,
    header_set::{HeaderSet, Role},
    id_bounds::IdBounds,
    replies::{Accepts, FailsWith, ReplyMatters},
};
pub use self::{
    definition::Scheme,
    field::Field,
    format::{Algorithm, Encoding, KeyFormat, Part, TimeFormat, UrlForm},
    handshake::{Handshake, Reply},
    presets::*,
};
