//! Everything that can be read and judged before the body.

use std::time::Duration;

use http::{HeaderName, request::Parts};
use smallvec::SmallVec;

use super::{
    headers::{Found, after_prefix, malformed, missing, with_sender_hint, without_repeats},
    time,
};
use crate::{
    crypto::Offered,
    refusal::{Hint, Refusal, RefusalKind},
    scheme::{
        Algorithm, CompiledScheme, HeaderSet, Place, Role, SignatureFormat, entries::Entries,
    },
};

/// The most entries in a signature header. Senders list one for each live secret, and a few others.
const MAX_ENTRIES: usize = 32;
/// The most in all its headers, where each key has one. DocuSign allows a hundred keys.
const MAX_HEADERS: usize = 128;

/// A request head whose headers are well formed and whose time is inside the window.
pub(crate) struct Head<'a> {
    pub(crate) parts: &'a Parts,
    pub(super) id: Option<&'a str>,
    /// The time as it was written, which is what was signed.
    pub(super) timestamp: &'a [u8],
    pub(super) signed_at: Option<Duration>,
    pub(super) event_type: &'a str,
    pub(super) action: &'a str,
    signatures: SmallVec<[Offered<'a>; 2]>,
}

/// How far the reading of a signature header has come, over all its lines.
#[derive(Default)]
struct Progress<'s> {
    entries: usize,
    /// The format whose prefix the last entry was, without its comma. An adapter that takes the
    /// header for a list splits `v1,S` into `v1` and `S`.
    split_prefix: Option<&'s SignatureFormat>,
}

impl<'a> Head<'a> {
    #[inline]
    pub(super) fn read(
        compiled: &CompiledScheme,
        parts: &'a Parts,
        now: Duration,
    ) -> Result<Self, Refusal> {
        let mut head = Self {
            parts,
            id: None,
            timestamp: b"",
            signed_at: None,
            event_type: "",
            action: "",
            signatures: SmallVec::new(),
        };
        if !compiled.scheme.protocol.is_template() {
            head.fill_for_protocol(compiled)?;
        } else if let Err(refusal) = head.fill(compiled, &compiled.header_set, now) {
            head.fill_from_other_sets(compiled, now, refusal)?;
        }
        Ok(head)
    }

    pub(super) fn signatures_of(&self, algorithm: Algorithm) -> impl Iterator<Item = Offered<'a>> {
        self.signatures.iter().copied().filter(move |signature| signature.algorithm == algorithm)
    }

    pub(super) fn has(&self, algorithm: Algorithm) -> bool {
        self.signatures_of(algorithm).next().is_some()
    }

    pub(super) fn has_one_signature(&self) -> bool {
        self.signatures.len() == 1
    }

    /// Reads the headers that the scheme describes, and leaves the signature to its protocol.
    #[inline(never)]
    fn fill_for_protocol(&mut self, compiled: &CompiledScheme) -> Result<(), Refusal> {
        let (header_set, headers, mut found) =
            (&compiled.header_set, &self.parts.headers, Found::default());
        if compiled.scheme.protocol.has_signature_header()
            && !headers.contains_key(&header_set.signature)
        {
            return Err(with_sender_hint(compiled, headers, missing(&header_set.signature)));
        }
        for (name, line) in headers {
            if let Some(role) = header_set.role_of(name).filter(|role| *role != Role::Signature) {
                found.note(role, name, line)?;
            }
        }
        self.take_labels(&found, compiled, header_set)
    }

    #[inline(always)]
    fn take_labels(
        &mut self,
        found: &Found<'a>,
        compiled: &CompiledScheme,
        header_set: &HeaderSet,
    ) -> Result<(), Refusal> {
        self.id = found.id(compiled, header_set)?;
        let text =
            |role| found.get(role).and_then(|value| str::from_utf8(value).ok()).unwrap_or_default();
        (self.event_type, self.action) = (text(Role::EventType), text(Role::Action));
        Ok(())
    }

    /// Tries the scheme's other header sets, any of which will do if it passes in full. Otherwise the
    /// refusal is that of the first set that the request has.
    fn fill_from_other_sets(
        &mut self,
        compiled: &CompiledScheme,
        now: Duration,
        mut refusal: Refusal,
    ) -> Result<(), Refusal> {
        for header_set in &compiled.other_header_sets {
            self.signatures.clear();
            self.timestamp = b"";
            match self.fill(compiled, header_set, now) {
                Ok(()) => return Ok(()),
                Err(other)
                    if refusal.kind() == RefusalKind::MissingHeader
                        && other != missing(&header_set.signature) =>
                {
                    refusal = other
                }
                Err(_) => {}
            }
        }
        Err(with_sender_hint(compiled, &self.parts.headers, refusal))
    }

    fn fill(
        &mut self,
        compiled: &CompiledScheme,
        header_set: &HeaderSet,
        now: Duration,
    ) -> Result<(), Refusal> {
        let mut found = Found::default();
        let mut progress = Progress::default();
        // One pass over all the headers costs less than looking up three names in the map.
        for (name, line) in &self.parts.headers {
            match header_set.role_of(name) {
                Some(Role::Signature) => {
                    self.read_signature_line(compiled, name, line.as_bytes(), &mut progress)?
                }
                Some(role) => found.note(role, name, line)?,
                None => {}
            }
        }
        if self.signatures.is_empty() {
            return Err(if progress.entries == 0 {
                missing(&header_set.signature)
            } else {
                malformed(&header_set.signature)
            });
        }
        self.take_labels(&found, compiled, header_set)?;
        if let Some(name) = &header_set.timestamp {
            self.timestamp = found.get(Role::Timestamp).ok_or_else(|| missing(name))?;
        }
        if let Some((Place::Header(_) | Place::Entry(_), format)) = compiled.scheme.timestamp {
            let name = header_set.timestamp.as_ref().unwrap_or(&header_set.signature);
            let checked = time::check(self.timestamp, format, now, compiled.scheme.tolerance);
            self.signed_at = Some(checked.map_err(|refusal| refusal.in_header(name))?);
        }
        Ok(())
    }

    fn read_signature_line<'s>(
        &mut self,
        compiled: &'s CompiledScheme,
        name: &HeaderName,
        line: &'a [u8],
        progress: &mut Progress<'s>,
    ) -> Result<(), Refusal> {
        if let [format @ SignatureFormat { algorithm: Algorithm::Token, .. }] =
            &compiled.scheme.signatures[..]
        {
            return self
                .read_token(format, line.trim_ascii(), &mut progress.entries)
                .map_err(|hint| malformed(name).with_hint(hint));
        }
        let mut entries = Entries::new(line);
        let max_entries =
            if compiled.header_set.more_signatures.is_some() { MAX_HEADERS } else { MAX_ENTRIES };
        while !entries.is_empty() {
            progress.entries += 1;
            let read = if progress.entries > max_entries {
                Err(Hint::TooManySignatures)
            } else {
                self.read_entry(compiled, &mut entries, progress)
            };
            read.map_err(|hint| malformed(name).with_hint(hint))?;
        }
        Ok(())
    }

    fn read_entry<'s>(
        &mut self,
        compiled: &'s CompiledScheme,
        entries: &mut Entries<'a>,
        progress: &mut Progress<'s>,
    ) -> Result<(), Hint> {
        if let Some(format) = progress.split_prefix.take()
            && let Some(offered) = entries.take("", |text| Offered::new(format, text))
        {
            self.signatures.push(offered);
            return Ok(());
        }
        if let Some((Place::Entry(prefix), _)) = &compiled.scheme.timestamp
            && let Some(time) = entries.take(prefix, Some)
        {
            if !self.timestamp.is_empty() && self.timestamp != time {
                return Err(Hint::ConflictingValues);
            }
            self.timestamp = time;
            return Ok(());
        }
        let mut formats = compiled.scheme.signatures.iter();
        match formats
            .find_map(|format| entries.take(&format.prefix, |text| Offered::new(format, text)))
        {
            Some(offered) => self.signatures.push(offered),
            // An unreadable entry is skipped, so that it does not spoil a good one beside it.
            None => {
                let skipped = entries.skip();
                progress.split_prefix = compiled.scheme.signatures.iter().find(|format| {
                    format.prefix.strip_suffix(',').is_some_and(|name| name.as_bytes() == skipped)
                });
            }
        }
        Ok(())
    }

    /// A token may hold any separator, so it is the whole line, or the one value that the line repeats.
    fn read_token(
        &mut self,
        format: &SignatureFormat,
        line: &'a [u8],
        count: &mut usize,
    ) -> Result<(), Hint> {
        *count += 1;
        if *count > MAX_ENTRIES {
            return Err(Hint::TooManySignatures);
        }
        let readings =
            [Some(line), Some(without_repeats(line)).filter(|value| value.len() < line.len())];
        let tokens =
            readings.into_iter().flatten().filter_map(|value| after_prefix(value, &format.prefix));
        self.signatures.extend(tokens.filter_map(|token| Offered::new(format, token)));
        Ok(())
    }
}
