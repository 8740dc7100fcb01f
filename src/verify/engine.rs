use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::request::Parts;

use super::{Head, Verified, time};
use crate::{
    clock::SharedClock,
    crypto::{Entry, Keyring, TokenDigest, VerifyingKey},
    error::{ConfigError, ConfigErrorKind},
    refusal::{Hint, Refusal, RefusalKind},
    scheme::{CompiledScheme, Content, Place, Scheme, Setting, form_payload, sorted_form},
    secret::Secret,
    util::route::original_uri,
};

/// The largest body for which other spellings of a signed query are tried. Each try hashes the body
/// again, and an unauthenticated client can ask for all of them.
const MAX_RESPELLED_BODY: usize = 1 << 20;

pub(crate) type Keys = Keyring<VerifyingKey>;

/// Verification in its two steps, so that the layer can refuse on the head before it reads a body.
#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) compiled: Arc<CompiledScheme>,
    pub(super) verify_token: Option<Arc<TokenDigest>>,
    #[cfg(feature = "x509")]
    pub(super) app_store: Option<Arc<super::protocol::app_store::Chains>>,
    clock: SharedClock,
}

impl Engine {
    pub(crate) fn new(scheme: Scheme, clock: SharedClock) -> Result<Self, ConfigError> {
        let verify_token =
            scheme.verify_token.as_ref().map(TokenDigest::of_verify_token).transpose()?;
        let compiled = CompiledScheme::new(scheme)?;
        if let Some(feature) = compiled.scheme.protocol.missing_feature() {
            let problem = format!(
                "the scheme {:?} needs the `{feature}` feature of tower-webhook",
                compiled.scheme.name
            );
            return Err(ConfigError::new(ConfigErrorKind::Scheme, problem));
        }
        compiled.scheme.check_settings()?;
        if compiled.url_form.is_some() && compiled.public_base.is_none() {
            let name = &compiled.scheme.name;
            return Err(ConfigError::setting(format!(
                "the scheme {name:?} signs the URL, so it needs a public_origin such as https://example.com"
            )));
        }
        Ok(Self {
            #[cfg(feature = "x509")]
            app_store: super::protocol::app_store::Chains::of(&compiled.scheme)?,
            compiled: Arc::new(compiled),
            verify_token: verify_token.map(Arc::new),
            clock,
        })
    }

    pub(crate) fn keys(
        &self,
        tenant: Option<&Arc<str>>,
        secrets: impl IntoIterator<Item = impl Into<Secret>>,
    ) -> Result<Keys, ConfigError> {
        Keyring::new(&self.compiled, tenant, secrets, self.now())
    }

    pub(crate) fn now(&self) -> Duration {
        self.clock.since_epoch()
    }

    #[inline]
    pub(crate) fn check_head<'a>(&self, parts: &'a Parts) -> Result<Head<'a>, Refusal> {
        let now = match &self.compiled.scheme.timestamp {
            Some((Place::Header(_) | Place::Entry(_), _)) => self.now(),
            _ => Duration::ZERO,
        };
        Head::read(&self.compiled, parts, now)
    }

    #[inline]
    pub(crate) fn check_body(
        &self,
        head: &Head<'_>,
        body: Bytes,
        keys: &Keys,
    ) -> Result<Verified, Refusal> {
        let scheme = &self.compiled.scheme;
        if !scheme.protocol.is_template() {
            return self.open_and_check(head, &body, keys);
        }
        let payload = self.compiled.signs_payload.then(|| form_payload(&body)).flatten();
        let content = Content {
            parts: &scheme.content,
            id: head.id.unwrap_or_default(),
            timestamp: head.timestamp,
            body: &body,
            method: head.parts.method.as_str(),
            form: payload.as_deref(),
            ..Content::default()
        };
        let matched = match self.compiled.url_form {
            None => self.matching(head, &content, keys),
            Some(_) => self.matching_any_url(head, content, keys),
        };
        let Some(entry) = matched else { return Err(self.mismatch(head, &body, keys)) };
        let signed_at = match &scheme.timestamp {
            Some((place @ Place::Json(_), format)) => {
                let text = place.read(None, "", &body).unwrap_or_default();
                Some(time::check(text.as_bytes(), *format, self.now(), scheme.tolerance)?)
            }
            _ => head.signed_at,
        };
        self.check_receiver(&body)?;
        Ok(Verified::new(entry.origin.clone(), head, signed_at, body))
    }

    /// Not inlined, so that a template's check does not make room for an envelope.
    #[inline(never)]
    fn open_and_check(
        &self,
        head: &Head<'_>,
        body: &Bytes,
        keys: &Keys,
    ) -> Result<Verified, Refusal> {
        self.check_envelope(head, &self.open(head, body)?, body, keys)
    }

    /// Checks the fields of a genuine body that must name this receiver.
    #[inline]
    pub(super) fn check_receiver(&self, body: &[u8]) -> Result<(), Refusal> {
        let mut bound = self.compiled.scheme.receiver.bound.iter();
        bound.try_for_each(|(field, setting)| {
            self.require_own(*setting, field.read(None, "", body).as_deref())
        })
    }

    /// Refuses a value that is not one of the setting's.
    pub(super) fn require_own(&self, setting: Setting, value: Option<&str>) -> Result<(), Refusal> {
        match value.is_some_and(|value| self.compiled.scheme.receiver.has(setting, value)) {
            true => Ok(()),
            false => {
                Err(Refusal::new(RefusalKind::OtherReceiver)
                    .with_hint(Hint::Setting(setting.name())))
            }
        }
    }

    #[inline]
    fn matching<'k>(
        &self,
        head: &Head<'_>,
        content: &Content<'_>,
        keys: &'k Keys,
    ) -> Option<&'k Entry<VerifyingKey>> {
        let matches = |entry: &Entry<VerifyingKey>| {
            head.has(entry.algorithm)
                && entry.is_live(|| self.now())
                && entry.key.accepts(content, head.signatures_of(entry.algorithm))
        };
        // Several signatures can match several secrets, and then the first must be the one reported.
        match head.has_one_signature() {
            true => keys.find_likeliest(matches),
            false => keys.entries().iter().find(|entry| matches(entry)),
        }
    }

    fn matching_any_url<'k>(
        &self,
        head: &Head<'_>,
        content: Content<'_>,
        keys: &'k Keys,
    ) -> Option<&'k Entry<VerifyingKey>> {
        let uri = original_uri(head.parts);
        let sorted_form = match self.compiled.scheme.signs_sorted_form() {
            true => Some(sorted_form(
                self.compiled.scheme.digest_parameter(),
                uri.query().unwrap_or_default(),
                &head.parts.headers,
                content.body,
            )?),
            false => None,
        };
        let (base, form) = (self.compiled.public_base.as_ref()?, self.compiled.url_form?);
        let respellings =
            (content.body.len() <= MAX_RESPELLED_BODY).then(|| base.respellings(form, uri));
        let mut urls = base.spellings(form, uri).chain(respellings.into_iter().flatten());
        urls.find_map(|url| {
            let content =
                Content { url: &url, form: sorted_form.as_deref().or(content.form), ..content };
            self.matching(head, &content, keys).filter(|_| !content.could_have_moved())
        })
    }
}
