//! Reads a scheme from configuration. Each key calls the public builder method of its name.

mod description;
mod interned;
mod values;

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{Error, MapAccess, Visitor, value::MapAccessDeserializer},
};

use self::description::{Description, preset};
use super::{Scheme, validate};

/// Reads a preset's name, a preset with settings and overrides, or a whole description. The
/// [manual](crate::manual::configuration) has the keys.
///
/// An unknown key and an unsafe scheme are errors. Settings and the public origin can still be added
/// in code, so those are checked when a verifier or a layer is built.
impl<'de> Deserialize<'de> for Scheme {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(NameOrDescription)
    }
}

struct NameOrDescription;

impl<'de> Visitor<'de> for NameOrDescription {
    type Value = Scheme;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a preset's name, or a table that describes a scheme")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<Scheme, E> {
        preset(name).map_err(E::custom)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Scheme, A::Error> {
        let description = Description::deserialize(MapAccessDeserializer::new(map))?;
        let scheme = description.into_scheme().map_err(A::Error::custom)?;
        match validate::first_problem(&scheme.clone().settled()) {
            Some(problem) => Err(A::Error::custom(validate::invalid(&scheme, problem))),
            None => Ok(scheme),
        }
    }
}
