//! A scheme that has been checked, with its header names parsed.

use std::time::Duration;

use super::{
    Algorithm, Coverage, HeaderSet, IdBounds, Jwt, JwtTimes, Part, Protocol, Scheme, UrlForm,
    url::PublicBase,
    validate::{first_problem, invalid},
};
use crate::error::{ConfigError, check_duration};

/// The longest lifetime that a sender gives its tokens.
const MAX_TOKEN_LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Debug)]
pub(crate) struct CompiledScheme {
    pub(crate) scheme: Scheme,
    /// The scheme's own header names, which a signer writes.
    pub(crate) header_set: HeaderSet,
    pub(crate) other_header_sets: Vec<HeaderSet>,
    /// What delimits the id in the signed content, if the id header is signed.
    pub(crate) id_bounds: Option<IdBounds>,
    pub(crate) url_form: Option<UrlForm>,
    pub(crate) signs_payload: bool,
    pub(crate) public_base: Option<PublicBase>,
}

impl CompiledScheme {
    pub(crate) fn new(scheme: Scheme) -> Result<Self, ConfigError> {
        let mut scheme = scheme.settled();
        check_duration("tolerance", scheme.tolerance)?;
        check_duration("retention", scheme.retention)?;
        if scheme.body_limit == 0 {
            return Err(ConfigError::setting("the body limit must be above zero"));
        }
        if let Some(problem) = first_problem(&scheme) {
            return Err(invalid(&scheme, problem));
        }
        // The token is dropped here, because every verified delivery keeps this value alive and must
        // hold no secret.
        scheme.verify_token = None;
        let renamed = scheme.renamings.iter().map(|(from, to)| HeaderSet::new(&scheme, from, to));
        let public_base = scheme
            .public_origin
            .as_ref()
            .map(|origin| PublicBase::new(origin, &scheme.stripped_prefix));
        Ok(Self {
            header_set: HeaderSet::new(&scheme, "", "")?,
            other_header_sets: renamed.collect::<Result<_, _>>()?,
            id_bounds: IdBounds::of(&scheme),
            url_form: scheme.url_form(),
            signs_payload: scheme.content.contains(&Part::Payload),
            public_base: public_base.transpose()?,
            scheme,
        })
    }

    pub(crate) fn header_sets(&self) -> impl Iterator<Item = &HeaderSet> {
        std::iter::once(&self.header_set).chain(&self.other_header_sets)
    }

    /// For how long one captured delivery can pass the time check.
    pub(crate) fn replay_span(&self) -> Duration {
        let Scheme { protocol, timestamp, tolerance, .. } = &self.scheme;
        match protocol {
            Protocol::Jwt(jwt) if jwt.times == JwtTimes::Lifetime => {
                2 * *tolerance + MAX_TOKEN_LIFETIME
            }
            _ if timestamp.is_some() => 2 * *tolerance,
            _ => Duration::ZERO,
        }
    }

    /// Whether the sender's id, where it gives one, cannot be changed without the secret.
    pub(crate) fn signs_id(&self) -> bool {
        self.id_bounds.is_some()
            || (self.header_set.id.is_none() && !self.scheme.has_reusable_proof())
    }
}

impl Scheme {
    /// Whether one delivery's proof of origin passes with any body, and any number of them.
    pub(crate) fn has_reusable_proof(&self) -> bool {
        // Mailgun signs no more than these, but the layer lets each of its signatures in with one body only.
        self.coverage() == Coverage::Nothing && !matches!(self.protocol, Protocol::Mailgun)
    }

    /// Whether its signature header must stay out of logs and the inbox, because it would pass with another body.
    pub(crate) fn hides_signature(&self) -> bool {
        self.coverage() != Coverage::Body
    }

    pub(crate) fn signs_sorted_form(&self) -> bool {
        self.content.iter().any(|part| matches!(part, Part::SortedForm(_) | Part::SortedFields))
    }

    pub(crate) fn sends_token(&self) -> bool {
        self.signatures.iter().any(|format| format.algorithm == Algorithm::Token)
    }

    pub(crate) fn digest_parameter(&self) -> Option<&'static str> {
        self.content.iter().find_map(|part| match part {
            Part::SortedForm(parameter) => Some(*parameter),
            _ => None,
        })
    }

    pub(super) fn url_form(&self) -> Option<UrlForm> {
        if matches!(self.protocol, Protocol::Rfc9421 | Protocol::Jwt(Jwt { url: Some(_), .. })) {
            return Some(UrlForm::Exact);
        }
        self.content.iter().find_map(|part| match part {
            Part::Url(form) => Some(*form),
            _ => None,
        })
    }
}
