use http::HeaderName;

use super::{Place, Scheme, validate::invalid};
use crate::error::ConfigError;

/// Stands for the signature header of a scheme that has none. No sender writes it.
const NO_HEADER: HeaderName = HeaderName::from_static("tower-webhook-no-signature");

/// A set of headers that belong together.
#[derive(Debug)]
pub(crate) struct HeaderSet {
    pub(crate) signature: HeaderName,
    pub(crate) timestamp: Option<HeaderName>,
    pub(crate) id: Option<HeaderName>,
    roles: Vec<(HeaderName, Role)>,
    /// For each [`bucket`], a bit for each of `roles` whose name falls in it.
    candidates: [u8; 256],
    /// How the names of further headers with signatures begin.
    pub(crate) more_signatures: Option<Box<str>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Timestamp,
    Id,
    EventType,
    Action,
    Signature,
}

impl HeaderSet {
    pub(super) fn new(scheme: &Scheme, from: &str, to: &str) -> Result<Self, ConfigError> {
        let parse = |name: &str| {
            let name = name.trim().to_ascii_lowercase();
            let renamed =
                name.strip_prefix(&from.to_ascii_lowercase()).map(|rest| format!("{to}{rest}"));
            let name = renamed.unwrap_or(name);
            HeaderName::try_from(&name)
                .map_err(|_| invalid(scheme, &format!("{name:?} is not a header name")))
        };
        let places = [
            (scheme.timestamp.as_ref().map(|(place, _)| place), Role::Timestamp),
            (scheme.id.as_ref().map(|field| &field.place), Role::Id),
            (
                scheme.event_type.iter().map(|field| &field.place).find(|place| !place.is_body()),
                Role::EventType,
            ),
            (scheme.action.as_ref().map(|field| &field.place), Role::Action),
        ];
        let signature = match scheme.protocol.has_signature_header() {
            true => parse(&scheme.signature_header)?,
            false => NO_HEADER,
        };
        let more_signatures = scheme.more_signature_headers.as_deref().map(parse).transpose()?;
        let mut roles = vec![(signature.clone(), Role::Signature)];
        for (place, role) in places {
            let Some(name) = place.and_then(Place::header_name).map(parse).transpose()? else {
                continue;
            };
            if roles.iter().any(|(taken, _)| *taken == name) {
                return Err(invalid(scheme, &format!("it uses the header {name} for two things")));
            }
            roles.push((name, role));
        }
        let mut candidates = [0; 256];
        for (index, (name, _)) in roles.iter().enumerate() {
            candidates[bucket(name)] |= 1 << index;
        }
        let name_of =
            |wanted| roles.iter().find(|(_, role)| *role == wanted).map(|(name, _)| name.clone());
        Ok(Self {
            signature,
            timestamp: name_of(Role::Timestamp),
            id: name_of(Role::Id),
            roles,
            candidates,
            more_signatures: more_signatures.map(|start| start.as_str().into()),
        })
    }

    /// The header that names an event's type, if there is one.
    #[cfg(all(feature = "outbox", any(feature = "postgres", feature = "sqlite")))]
    pub(crate) fn event_type(&self) -> Option<&HeaderName> {
        self.roles.iter().find(|(_, role)| *role == Role::EventType).map(|(name, _)| name)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &HeaderName> {
        self.roles.iter().map(|(name, _)| name)
    }

    /// What a request's header is to this set. Most are ruled out without a comparison.
    #[inline(always)]
    pub(crate) fn role_of(&self, name: &HeaderName) -> Option<Role> {
        let mut candidates = self.candidates[bucket(name)];
        while candidates != 0 {
            let (candidate, role) = &self.roles[candidates.trailing_zeros() as usize];
            if candidate == name {
                return Some(*role);
            }
            candidates &= candidates - 1;
        }
        role_by_start(name, self.more_signatures.as_deref()?)
    }
}

/// Few schemes get here, so it is kept out of the loop over a request's headers.
#[cold]
fn role_by_start(name: &HeaderName, start: &str) -> Option<Role> {
    name.as_str().starts_with(start).then_some(Role::Signature)
}

/// A cheap hash of a header name. One sender's names share their starts, so it uses the length and
/// the last byte.
#[inline]
fn bucket(name: &HeaderName) -> usize {
    let name = name.as_str().as_bytes();
    (name.len() * 27 + usize::from(name.last().copied().unwrap_or_default())) % 256
}
