//! Everything that can be read and judged before the body.

use std::time::Duration;

use http::{HeaderName, request::Parts};
use smallvec::SmallVec;

use super::{
    headers::{Found, malformed, missing, with_sender_hint, without_repeats},
    time,
};
use crate::{
    crypto::Offered,
    refusal::{Hint, Refusal, RefusalKind},
    scheme::{Algorithm, Family, Place, Plan, Role, SignatureFormat, entries::Entries},
};

/// Senders list one signature for each live secret, and a few other entries.
const MOST_ENTRIES: usize = 32;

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

impl<'a> Head<'a> {
    #[inline]
    pub(super) fn read(plan: &Plan, parts: &'a Parts, now: Duration) -> Result<Self, Refusal> {
        let mut head = Self {
            parts,
            id: None,
            timestamp: b"",
            signed_at: None,
            event_type: "",
            action: "",
            signatures: SmallVec::new(),
        };
        if let Err(refusal) = head.fill(plan, &plan.family, now) {
            head.fill_from_other_families(plan, now, refusal)?;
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

    /// Any family that passes in full will do. Otherwise the first that is there tells why not.
    fn fill_from_other_families(
        &mut self,
        plan: &Plan,
        now: Duration,
        mut refusal: Refusal,
    ) -> Result<(), Refusal> {
        for family in &plan.other_families {
            self.signatures.clear();
            self.timestamp = b"";
            match self.fill(plan, family, now) {
                Ok(()) => return Ok(()),
                Err(other)
                    if refusal.kind() == RefusalKind::MissingHeader
                        && other != missing(&family.signature) =>
                {
                    refusal = other
                }
                Err(_) => {}
            }
        }
        Err(with_sender_hint(plan, &self.parts.headers, refusal))
    }

    fn fill(&mut self, plan: &Plan, family: &Family, now: Duration) -> Result<(), Refusal> {
        let mut found = Found::default();
        let mut entries_read = 0;
        // One pass costs less than hashing three names.
        for (name, line) in &self.parts.headers {
            match family.role_of(name) {
                Some(Role::Signature) => {
                    self.read_signature_line(plan, name, line.as_bytes(), &mut entries_read)?
                }
                Some(role) => found.note(role, name, line)?,
                None => {}
            }
        }
        if self.signatures.is_empty() {
            return Err(if entries_read == 0 {
                missing(&family.signature)
            } else {
                malformed(&family.signature)
            });
        }
        self.id = found.id(plan, family)?;
        let text =
            |role| found.get(role).and_then(|value| str::from_utf8(value).ok()).unwrap_or_default();
        (self.event_type, self.action) = (text(Role::EventType), text(Role::Action));
        if let Some(name) = &family.timestamp {
            self.timestamp = found.get(Role::Timestamp).ok_or_else(|| missing(name))?;
        }
        if let Some((Place::Header(_) | Place::Entry(_), format)) = plan.scheme.timestamp {
            let name = family.timestamp.as_ref().unwrap_or(&family.signature);
            let checked = time::check(self.timestamp, format, now, plan.scheme.tolerance);
            self.signed_at = Some(checked.map_err(|refusal| refusal.in_header(name))?);
        }
        Ok(())
    }

    fn read_signature_line(
        &mut self,
        plan: &Plan,
        name: &HeaderName,
        line: &'a [u8],
        count: &mut usize,
    ) -> Result<(), Refusal> {
        if let [format @ SignatureFormat { algorithm: Algorithm::Token, .. }] =
            &plan.scheme.signatures[..]
        {
            return self
                .read_token(format, line.trim_ascii(), count)
                .map_err(|hint| malformed(name).with_hint(hint));
        }
        let mut entries = Entries::new(line);
        while !entries.is_empty() {
            *count += 1;
            let read = if *count > MOST_ENTRIES {
                Err(Hint::TooManySignatures)
            } else {
                self.read_entry(plan, &mut entries)
            };
            read.map_err(|hint| malformed(name).with_hint(hint))?;
        }
        Ok(())
    }

    fn read_entry(&mut self, plan: &Plan, entries: &mut Entries<'a>) -> Result<(), Hint> {
        if let Some((Place::Entry(prefix), _)) = &plan.scheme.timestamp
            && let Some(time) = entries.take(prefix, Some)
        {
            if !self.timestamp.is_empty() && self.timestamp != time {
                return Err(Hint::ConflictingValues);
            }
            self.timestamp = time;
            return Ok(());
        }
        let mut formats = plan.scheme.signatures.iter();
        match formats
            .find_map(|format| entries.take(&format.prefix, |text| Offered::new(format, text)))
        {
            Some(offered) => self.signatures.push(offered),
            // One unreadable entry does not spoil a good one beside it.
            None => entries.skip(),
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
        if *count > MOST_ENTRIES {
            return Err(Hint::TooManySignatures);
        }
        let readings =
            [Some(line), Some(without_repeats(line)).filter(|value| value.len() < line.len())];
        let tokens = readings
            .into_iter()
            .flatten()
            .filter_map(|value| value.strip_prefix(format.prefix.as_bytes()));
        self.signatures.extend(tokens.filter_map(|token| Offered::new(format, token)));
        Ok(())
    }
}
