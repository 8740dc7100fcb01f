//! Tells from a request's headers which preset sent it.

use std::{collections::HashMap, sync::LazyLock};

use foldhash::fast::RandomState;
use http::{HeaderMap, HeaderName, header::AUTHORIZATION};
use memchr::memmem;

use super::{CompiledScheme, Protocol, all};

/// The presets that put their signature in one header.
struct Sharers {
    presets: Vec<&'static CompiledScheme>,
    /// The names in each subset of `presets`, at the index that has a bit for each of its members.
    subsets: Vec<Vec<&'static str>>,
    /// The headers that only one of them has.
    telltales: Vec<&'static HeaderName>,
}

/// What a signature header's value says of one preset.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Prefix {
    Absent,
    /// The preset writes none.
    Unknown,
    Present,
}

static PRESETS: LazyLock<Vec<CompiledScheme>> = LazyLock::new(|| {
    let in_headers = all().filter(|scheme| scheme.protocol.has_signature_header());
    in_headers.flat_map(CompiledScheme::new).collect()
});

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
        let subset = |bits: usize| {
            let members = presets.iter().enumerate().filter(|(place, _)| bits >> place & 1 == 1);
            members.map(|(_, compiled)| compiled.scheme.name()).collect()
        };
        let is_unique = |name: &&HeaderName| {
            presets.iter().filter(|any| any.header_set.role_of(name).is_some()).count() == 1
        };
        // A proxy may add an RFC 9421 signature to any sender's request, so that is the weakest evidence.
        let senders =
            presets.iter().filter(|any| !matches!(any.scheme.protocol, Protocol::Rfc9421));
        Self {
            subsets: (0..1 << presets.len()).map(subset).collect(),
            telltales: senders.flat_map(|any| any.header_set.names()).filter(is_unique).collect(),
            presets,
        }
    }

    /// Those that have the most of the request's headers and, among them, the prefix of its signature.
    fn likeliest(&self, headers: &HeaderMap, signature: &[u8]) -> &[&'static str] {
        let fits = Vec::from_iter(self.presets.iter().map(|compiled| {
            let known = compiled.header_set.names().filter(|name| headers.contains_key(*name));
            (known.count(), prefix_in(signature, compiled))
        }));
        let best = fits.iter().max();
        let bits =
            fits.iter().enumerate().map(|(place, fit)| usize::from(Some(fit) == best) << place);
        &self.subsets[bits.sum::<usize>()]
    }
}

fn prefix_in(signature: &[u8], compiled: &CompiledScheme) -> Prefix {
    let find = |prefix: &str| match prefix {
        "" => Prefix::Unknown,
        _ if memmem::find(signature, prefix.as_bytes()).is_some() => Prefix::Present,
        _ => Prefix::Absent,
    };
    let prefixes = compiled.scheme.signatures.iter().map(|format| match compiled.scheme.protocol {
        // A token begins with `{"` in base64.
        Protocol::Jwt(_) => "eyJ",
        _ => &format.prefix,
    });
    prefixes.map(find).max().unwrap_or(Prefix::Unknown)
}

/// The names of the presets that write these headers: one, unless several write the same.
pub(crate) fn senders_of(headers: &HeaderMap) -> Option<&'static [&'static str]> {
    let found = headers.keys().filter_map(|name| Some((name, BY_SIGNATURE.get(name)?)));
    // Senders also write older or others' signature headers, so the one with the most evidence counts.
    let (name, sharers) = found.max_by_key(|(name, sharers)| {
        let told = sharers.telltales.iter().filter(|name| headers.contains_key(**name));
        (told.count(), name.as_str().len())
    })?;
    Some(sharers.likeliest(headers, headers.get(name)?.as_bytes()))
}
