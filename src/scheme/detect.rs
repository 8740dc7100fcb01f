//! Tells from a request's header names which preset sent it.

use std::{collections::HashMap, sync::LazyLock};

use foldhash::fast::RandomState;
use http::{HeaderMap, HeaderName, header::AUTHORIZATION};

use super::{CompiledScheme, all};

/// The presets that put their signature in one header.
#[derive(Default)]
struct Sharers {
    names: Vec<&'static str>,
    /// Their other headers, each with the index in `names` of the one preset that has it.
    telltales: Vec<(&'static HeaderName, usize)>,
}

static PRESETS: LazyLock<Vec<CompiledScheme>> =
    LazyLock::new(|| all().flat_map(CompiledScheme::new).collect());

static BY_SIGNATURE: LazyLock<HashMap<&HeaderName, Sharers, RandomState>> = LazyLock::new(|| {
    // Far more than webhooks use `Authorization`, so it tells nothing.
    let signatures = PRESETS
        .iter()
        .flat_map(CompiledScheme::header_sets)
        .map(|header_set| &header_set.signature)
        .filter(|signature| **signature != AUTHORIZATION);
    signatures.map(|signature| (signature, Sharers::of(signature))).collect()
});

impl Sharers {
    fn of(signature: &HeaderName) -> Self {
        let mut presets = Vec::from_iter(
            PRESETS.iter().filter(|compiled| compiled.header_set.signature == signature),
        );
        if presets.is_empty() {
            let also_has = |compiled: &&CompiledScheme| {
                compiled.header_sets().any(|other| other.signature == signature)
            };
            presets.extend(PRESETS.iter().filter(also_has));
        }
        let mut sharers = Self::default();
        for (place, compiled) in presets.iter().enumerate() {
            sharers.names.push(compiled.scheme.name());
            let is_unique = |name: &&_| {
                presets.iter().filter(|any| any.header_set.role_of(name).is_some()).count() == 1
            };
            sharers
                .telltales
                .extend(compiled.header_set.names().filter(is_unique).map(|name| (name, place)));
        }
        sharers
    }
}

/// The names of the presets that write these headers: one, unless several write the same.
pub(crate) fn senders_of(headers: &HeaderMap) -> Option<&'static [&'static str]> {
    let sharers = headers.keys().filter_map(|name| Some((name, BY_SIGNATURE.get(name)?)));
    let guesses = sharers.map(|(signature, Sharers { names, telltales })| {
        let told = Vec::from_iter(telltales.iter().filter(|(name, _)| headers.contains_key(*name)));
        let names = told.first().map_or(&names[..], |&&(_, place)| &names[place..=place]);
        // Senders also write older or others' signature headers, so the one with the most evidence counts.
        ((told.len(), signature.as_str().len()), names)
    });
    guesses.max_by_key(|(evidence, _)| *evidence).map(|(_, names)| names)
}
