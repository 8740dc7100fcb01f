//! The headers that have one value each, as a proxy may have repeated or rejoined them.

use http::{HeaderMap, HeaderName, HeaderValue, header::CONTENT_LENGTH};

use crate::{
    refusal::{Hint, Refusal, RefusalKind},
    scheme::{CompiledScheme, HeaderSet, Role, senders_of},
};

/// The non-empty values of a header set's headers, other than its signature.
#[derive(Default)]
pub(super) struct Found<'a>([Option<&'a [u8]>; Role::Signature as usize]);

impl<'a> Found<'a> {
    #[inline]
    pub(super) fn get(&self, role: Role) -> Option<&'a [u8]> {
        self.0[role as usize]
    }

    #[inline]
    pub(super) fn note(
        &mut self,
        role: Role,
        name: &HeaderName,
        line: &'a HeaderValue,
    ) -> Result<(), Refusal> {
        let value = without_repeats(line.as_bytes().trim_ascii());
        if !value.is_empty()
            && self.0[role as usize].replace(value).is_some_and(|earlier| earlier != value)
        {
            return Err(conflicting(name));
        }
        Ok(())
    }

    /// The id, where the scheme has a header for it. A signed id must be there.
    #[inline]
    pub(super) fn id(
        &self,
        compiled: &CompiledScheme,
        header_set: &HeaderSet,
    ) -> Result<Option<&'a str>, Refusal> {
        let Some(name) = &header_set.id else { return Ok(None) };
        match (self.get(Role::Id), &compiled.id_bounds) {
            (None, Some(_)) => Err(missing(name)),
            (None, None) => Ok(None),
            (Some(id), Some(bounds)) if bounds.could_have_moved(id) => {
                Err(malformed(name).with_hint(Hint::ShiftedId))
            }
            // Under a signed id, the signature tells a comma in the id from two ids joined.
            (Some(id), None) if id.contains(&b',') => Err(conflicting(name)),
            (Some(id), _) => str::from_utf8(id).map(Some).map_err(|_| malformed(name)),
        }
    }
}

/// The id that a receiver would read from these headers.
pub(crate) fn read_id<'a>(
    compiled: &CompiledScheme,
    headers: &'a HeaderMap,
) -> Result<Option<&'a str>, Refusal> {
    let mut found = Found::default();
    if let Some(name) = &compiled.header_set.id {
        headers.get_all(name).iter().try_for_each(|line| found.note(Role::Id, name, line))?;
    }
    found.id(compiled, &compiled.header_set)
}

/// The one value of a line in which a proxy joined equal copies with commas, or else the whole line.
pub(crate) fn without_repeats(line: &[u8]) -> &[u8] {
    let Some(comma) = memchr::memchr(b',', line) else { return line };
    let first = line[..comma].trim_ascii();
    let repeated = line.split(|byte| *byte == b',').all(|piece| piece.trim_ascii() == first);
    if repeated { first } else { line }
}

/// What follows `prefix`. One that ends in a space names a scheme of HTTP authentication, in any case.
pub(super) fn after_prefix<'a>(value: &'a [u8], prefix: &str) -> Option<&'a [u8]> {
    let (start, rest) = value.split_at_checked(prefix.len())?;
    let is_scheme = prefix.ends_with(' ') && start.eq_ignore_ascii_case(prefix.as_bytes());
    (is_scheme || start == prefix.as_bytes()).then_some(rest)
}

/// The one value of a header, unless it is absent or empty.
pub(super) fn single<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> Result<Option<&'a str>, Refusal> {
    let mut found = Found::default();
    headers.get_all(name).iter().try_for_each(|line| found.note(Role::Id, name, line))?;
    found.get(Role::Id).map(|value| str::from_utf8(value).map_err(|_| malformed(name))).transpose()
}

pub(super) fn missing(name: &HeaderName) -> Refusal {
    Refusal::new(RefusalKind::MissingHeader).in_header(name)
}

pub(super) fn malformed(name: &HeaderName) -> Refusal {
    Refusal::new(RefusalKind::MalformedHeader).in_header(name)
}

fn conflicting(name: &HeaderName) -> Refusal {
    malformed(name).with_hint(Hint::ConflictingValues)
}

/// Adds a hint that names the likely sender, if the request has no signature header of this scheme.
#[cold]
pub(super) fn with_sender_hint(
    compiled: &CompiledScheme,
    headers: &HeaderMap,
    refusal: Refusal,
) -> Refusal {
    if refusal.kind() != RefusalKind::MissingHeader
        || compiled.header_sets().any(|header_set| headers.contains_key(&header_set.signature))
    {
        return refusal;
    }
    let mut ids = compiled.header_sets().filter_map(|header_set| header_set.id.as_ref());
    let unsigned = || ids.any(|id| headers.contains_key(id)).then_some(Hint::Unsigned);
    refusal.with_hint(senders_of(headers).map(Hint::OtherSender).or_else(unsigned))
}

pub(crate) fn declared_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(CONTENT_LENGTH)?.to_str().ok()?.parse().ok()
}
