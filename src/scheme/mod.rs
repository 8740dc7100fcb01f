//! How a sender signs its deliveries, as data.
//!
//! Each function here returns the [`Scheme`] of one sender, and [`Scheme::new`] describes any other
//! with the same pieces. The [manual](crate::manual::senders) has a table of them all.

mod content;
mod definition;
pub(crate) mod entries;
mod family;
mod faults;
mod field;
mod handshake;
mod id_bounds;
mod pieces;
mod plan;
mod presets;
mod recognise;
#[cfg(test)]
mod table;
pub(crate) mod url;

#[cfg(any(feature = "diagnosis", feature = "testing"))]
pub(crate) use self::content::FORM;
pub(crate) use self::{
    content::{Content, is_labelled_form, sorted_form},
    definition::ReplyMatters,
    family::{Family, Role},
    field::Place,
    handshake::Trust,
    id_bounds::IdBounds,
    pieces::SignatureFormat,
    plan::Plan,
    recognise::senders_of,
};
pub use self::{
    definition::Scheme,
    field::Field,
    handshake::{Handshake, Reply},
    pieces::{Algorithm, Encoding, KeyFormat, Part, TimeFormat, UrlForm},
    presets::*,
};
