use std::{
    borrow::Cow,
    fmt,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use http::Method;

use super::{Head, protocol};
use crate::{
    attempt::AttemptState,
    crypto::Origin,
    key::{Key, KeyField},
    scheme::{CompiledScheme, Coverage, Field, Handshake, IdNames, Place, WithoutId},
    util::route::original_uri,
};

/// A delivery whose signature and time were checked. Only verification makes one.
///
/// The layer puts it in the request's extensions. In axum it is also an extractor, which answers
/// 500 on a route that the layer does not guard.
#[derive(Clone)]
pub struct Verified {
    pub(super) origin: Arc<Origin>,
    body: Bytes,
    pub(crate) signed_at: Option<Duration>,
    /// The id, type and action headers end to end, in one allocation.
    headers: String,
    id_end: usize,
    type_end: usize,
    /// An id in the body, which is searched for when it is first asked for.
    found_id: OnceLock<Option<Box<str>>>,
    /// Set for a GET that has its fields in a signed query, since the query is not kept.
    reply_matters_by_query: Option<bool>,
    /// The attempt that is running this event. The layer sets it.
    pub(crate) attempt_state: Option<Arc<AttemptState>>,
    extra: Option<Box<Extra>>,
}

/// What a protocol tells the layer of a delivery, until that has its key.
#[derive(Clone, Default, PartialEq, Eq)]
pub(super) struct Extra {
    /// The values that name the event, where its id alone does not.
    pub(super) identity: Option<Vec<u8>>,
    /// What was signed, where that is made anew for each delivery and leaves the body open.
    pub(super) single_use: Option<Vec<u8>>,
}

impl Verified {
    #[inline]
    pub(super) fn new(
        origin: Arc<Origin>,
        head: &Head<'_>,
        signed_at: Option<Duration>,
        body: Bytes,
    ) -> Self {
        let CompiledScheme { scheme, url_form, .. } = &*origin.compiled;
        let reply_matters_by_query = (url_form.is_some() && head.parts.method == Method::GET)
            .then(|| original_uri(head.parts).query().unwrap_or_default())
            .map(|query| scheme.reply_matters.for_payload(query.as_bytes()));
        let headers = [head.id.unwrap_or_default(), head.event_type, head.action];
        Self { reply_matters_by_query, ..Self::restore(origin, headers, signed_at, body) }
    }

    /// Builds the value without checking anything, so outside this module it is only for a stored
    /// delivery that verified when it arrived.
    #[inline]
    pub(crate) fn restore(
        origin: Arc<Origin>,
        [id, event_type, action]: [&str; 3],
        signed_at: Option<Duration>,
        body: Bytes,
    ) -> Self {
        let mut headers = String::with_capacity(id.len() + event_type.len() + action.len());
        headers.extend([id, event_type, action]);
        Self {
            origin,
            body,
            signed_at,
            headers,
            id_end: id.len(),
            type_end: id.len() + event_type.len(),
            found_id: OnceLock::new(),
            reply_matters_by_query: None,
            attempt_state: None,
            extra: None,
        }
    }

    pub(super) fn with_extra(self, extra: Extra) -> Self {
        Self { extra: (extra != Extra::default()).then(|| Box::new(extra)), ..self }
    }

    /// The exact bytes that were verified. A few senders sign only part of them; see [`coverage`](Self::coverage).
    pub fn body(&self) -> &Bytes {
        &self.body
    }

    /// How much of the body the signature vouches for.
    pub fn coverage(&self) -> Coverage {
        self.compiled().scheme.coverage()
    }

    /// The event itself, which [`Event`](crate::Event) parses: the body or, for the App Store, the JSON
    /// inside its token.
    pub fn payload(&self) -> Bytes {
        protocol::payload(&self.compiled().scheme.protocol, &self.body)
    }

    /// The body as it may be logged or stored. It is the exact one, except that Microsoft Graph's holds
    /// the secret, which is replaced here.
    pub fn redacted_body(&self) -> Bytes {
        protocol::redacted(&self.compiled().scheme.protocol, &self.body)
    }

    /// The sender's id of the event, which stays the same over retries. A handshake has none.
    pub fn id(&self) -> Option<&str> {
        let field = self.compiled().scheme.id.as_ref()?;
        let read = || field.read(Some(self.own_headers()[0]), "", &self.body);
        if self.compiled().scheme.handshakes.is_empty()
            && !field.place.is_body()
            && let Cow::Borrowed(id) = read()?
        {
            return Some(id);
        }
        let find = || read().filter(|_| self.handshake().is_none());
        self.found_id.get_or_init(|| find().map(Box::from)).as_deref()
    }

    /// The type that the sender declares, such as `invoice.paid` or `pull_request`.
    pub fn event_type(&self) -> Option<Cow<'_, str>> {
        let mut fields = self.compiled().scheme.event_type.iter();
        fields.find_map(|field| field.read(Some(self.own_headers()[1]), "", &self.body))
    }

    /// The word that narrows the type, where the sender has one, such as GitHub's `opened`.
    pub fn action(&self) -> Option<Cow<'_, str>> {
        self.compiled().scheme.action.as_ref()?.read(Some(self.own_headers()[2]), "", &self.body)
    }

    /// When the sender signed this attempt, if the scheme signs a time.
    pub fn timestamp(&self) -> Option<SystemTime> {
        SystemTime::UNIX_EPOCH.checked_add(self.signed_at?)
    }

    /// The [tenant](crate::Tenants) whose secret matched. Trust this, and not the request's text.
    pub fn tenant(&self) -> Option<&str> {
        self.origin.tenant.as_deref()
    }

    /// The position, from zero, of the first secret that matched.
    pub fn secret_index(&self) -> usize {
        self.origin.index
    }

    /// The [label](crate::Secret::label) of that secret, or the id of a key that was fetched.
    pub fn secret_label(&self) -> Option<&str> {
        self.origin.label.as_deref()
    }

    /// The key under which the layer deduplicates this delivery, if it does.
    ///
    /// It also serves as an idempotency key for calls that the handler makes.
    pub fn key(&self) -> Option<&Key> {
        self.attempt_state.as_ref().map(|attempt_state| &attempt_state.event.key)
    }

    /// Which attempt of the inbox's workers this is, from 1. Inline, the sender does the counting.
    pub fn attempt(&self) -> Option<u32> {
        self.attempt_state.as_ref()?.number
    }

    /// The values of the id, type and action headers.
    #[inline]
    pub(crate) fn own_headers(&self) -> [&str; 3] {
        let (id_and_type, action) = self.headers.split_at(self.type_end);
        let (id, event_type) = id_and_type.split_at(self.id_end);
        [id, event_type, action]
    }

    pub(crate) fn compiled(&self) -> &CompiledScheme {
        &self.origin.compiled
    }

    pub(crate) fn handshake(&self) -> Option<&Handshake> {
        self.compiled().scheme.signed_handshake(&self.body)
    }

    /// Whether the sender acts on the handler's reply to this delivery.
    pub(crate) fn reply_matters(&self) -> bool {
        let rule = &self.compiled().scheme.reply_matters;
        self.reply_matters_by_query.unwrap_or_else(|| rule.for_payload(&self.body))
    }

    /// What tells this event from others, as the last field of its key.
    ///
    /// It warns if the scheme declares an id and nothing takes the place of a missing one, so call
    /// it once for a delivery.
    pub(crate) fn identity(&self) -> Option<KeyField<'_>> {
        let scheme = &self.compiled().scheme;
        if let Some(values) = self.extra.as_ref().and_then(|extra| extra.identity.as_ref()) {
            return Some(KeyField::Signed(values));
        }
        match (self.id(), scheme.id_names, scheme.without_id) {
            (Some(id), IdNames::OneEvent, _) => Some(KeyField::Text(id)),
            (Some(id), IdNames::Anything, _) => Some(KeyField::IdAndBody { id, body: &self.body }),
            (None, _, WithoutId::Body) => Some(KeyField::Body(&self.body)),
            (None, _, WithoutId::TimeAndBody) => {
                self.warn_of_missing_id();
                self.replay_guard()
            }
        }
    }

    /// The key field that version 0.1.0 gave this delivery, if it gave one and that is not the
    /// [`identity`](Self::identity). Its records in a shared store still make duplicates.
    pub(crate) fn legacy_identity(&self) -> Option<KeyField<'_>> {
        let scheme = &self.compiled().scheme;
        match (self.id(), scheme.id_names, scheme.without_id) {
            // That version had only templates.
            _ if !scheme.protocol.is_template() => None,
            // That version could not follow an index in a JSON path, so it found no id.
            (Some(_), ..) if scheme.id.as_ref().is_some_and(Field::has_index) => {
                self.replay_guard()
            }
            (Some(id), IdNames::Anything, _) => Some(KeyField::Text(id)),
            (None, _, WithoutId::Body) => self.replay_guard(),
            (Some(_), IdNames::OneEvent, _) | (None, _, WithoutId::TimeAndBody) => None,
        }
    }

    /// What was signed, if the layer must see that it comes with no other body.
    pub(crate) fn single_use_content(&self) -> Option<&[u8]> {
        self.extra.as_ref()?.single_use.as_deref()
    }

    fn replay_guard(&self) -> Option<KeyField<'_>> {
        // The time of a token that serves many deliveries does not tell two with one body apart.
        let scheme = &self.compiled().scheme;
        if !scheme.protocol.is_template() && scheme.has_reusable_proof() {
            return None;
        }
        let timestamp_nanos = self.signed_at?.as_nanos();
        Some(KeyField::ReplayGuard { timestamp_nanos, body: &self.body })
    }

    /// Handshakes and requests for an answer, such as Slack's commands, have no id by design.
    fn warn_of_missing_id(&self) {
        let scheme = &self.compiled().scheme;
        if let Some(field) = scheme.id.as_ref().filter(|field| field.place != Place::Found)
            && !self.reply_matters()
            && self.handshake().is_none()
        {
            tracing::warn!(
                target: "tower_webhook",
                scheme = scheme.name(),
                "the delivery has no id in {}, so a retry of it will run again; if the id is \
                 elsewhere, set Scheme::id",
                field.place
            );
        }
    }
}

impl fmt::Debug for Verified {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Verified")
            .field("scheme", &self.compiled().scheme.name)
            .field("tenant", &self.tenant())
            .field("id", &self.id())
            .field("timestamp", &self.timestamp())
            .field("secret_index", &self.secret_index())
            .field("secret_label", &self.secret_label())
            .field("body_len", &self.body.len())
            .finish_non_exhaustive()
    }
}
