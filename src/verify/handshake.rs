//! Recognises and answers the requests by which senders test an endpoint.

use std::sync::Arc;

use bytes::Bytes;
use http::{
    HeaderName, HeaderValue, Method, Response, StatusCode,
    header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS},
    request::Parts,
};
use serde_json::json;
use zeroize::Zeroizing;

use super::{Engine, Keys, Verified};
use crate::{
    crypto::VerifyingKey,
    refusal::{Refusal, RefusalKind},
    scheme::{Content, Field, Handshake, Place, Reply, Trust, is_labelled_form},
};

/// The most that is read of a request with no signature, and the longest challenge.
pub(crate) const HANDSHAKE_LIMIT: usize = 1024;

type Answered = Result<Response<Bytes>, Refusal>;

/// A handshake that has no signature.
pub(crate) enum Unsigned {
    Answered(Answered),
    /// It delivers this secret, and gets this answer if the application takes that.
    Offer(Zeroizing<String>, Answered),
}

impl Engine {
    /// The unsigned handshakes that a request with this head could be.
    pub(crate) fn unsigned_handshakes(&self, parts: &Parts) -> impl Iterator<Item = &Handshake> {
        self.compiled.scheme.handshakes.iter().filter(|handshake| {
            match (&handshake.method, handshake.mark.as_ref().map(|mark| &mark.place)) {
                _ if handshake.trust == Trust::Signature => false,
                (Some(method), _) => parts.method == method,
                (None, Some(Place::Query(_))) => parts.method == Method::GET,
                (None, _) => is_labelled_form(&parts.headers),
            }
        })
    }

    pub(crate) fn answer_unsigned(&self, parts: &Parts, body: &[u8]) -> Option<Unsigned> {
        let read = |field: &Field| {
            let header = field
                .place
                .header_name()
                .and_then(|name| parts.headers.get(name.trim())?.to_str().ok());
            field.read(header, parts.uri.query().unwrap_or_default(), body)
        };
        let mut candidates = self.unsigned_handshakes(parts);
        let handshake = candidates.find(|handshake| {
            body.len() <= HANDSHAKE_LIMIT && handshake.is_marked(|field| read(field).is_some())
        })?;
        let answer = || {
            self.answer(
                &handshake.reply,
                handshake.reply.challenge().and_then(read).as_deref(),
                None,
            )
        };
        Some(match (&handshake.trust, &self.verify_token) {
            (Trust::Expected(field), _) => {
                Unsigned::Offer(Zeroizing::new(read(field)?.into()), answer())
            }
            (Trust::VerifyToken(_), None) => {
                Unsigned::Answered(Err(RefusalKind::VerifyTokenUnset.into()))
            }
            (Trust::VerifyToken(field), Some(token))
                if !token.matches(read(field).unwrap_or_default().as_bytes()) =>
            {
                Unsigned::Answered(Err(RefusalKind::VerifyTokenMismatch.into()))
            }
            _ => Unsigned::Answered(answer()),
        })
    }

    pub(crate) fn answer_signed(&self, verified: &Verified, keys: &Keys) -> Option<Answered> {
        let reply = &verified.handshake()?.reply;
        let challenge = reply.challenge().and_then(|field| field.read(None, "", verified.body()));
        let matched =
            keys.entries().iter().find(|entry| Arc::ptr_eq(&entry.origin, &verified.origin));
        Some(self.answer(reply, challenge.as_deref(), matched.map(|entry| &entry.key)))
    }

    fn answer(
        &self,
        reply: &Reply,
        challenge: Option<&str>,
        key: Option<&VerifyingKey>,
    ) -> Answered {
        const TEXT: &str = "text/plain; charset=utf-8";
        const JSON: &str = "application/json";
        let fit = challenge
            .filter(|text| text.len() <= HANDSHAKE_LIMIT && !text.contains(char::is_control));
        let (content_type, body) = match (reply, fit, key) {
            // Discord wants a content type even on its 204.
            (Reply::Empty, ..) | (Reply::EchoHeader(_), Some(_), _) => (TEXT, String::new()),
            (Reply::Json(text), ..) => (JSON, (*text).to_owned()),
            (Reply::Echo(_), Some(challenge), _) => (TEXT, challenge.to_owned()),
            (Reply::EchoAs(name, _), Some(challenge), _) => {
                (JSON, json!({ *name: challenge }).to_string())
            }
            (
                Reply::Proof { echo_as, proof_as, .. },
                Some(challenge),
                Some(VerifyingKey::Shared(key)),
            ) => {
                let proof = key.sign(&Content::of(challenge.as_bytes()));
                (
                    JSON,
                    json!({ *echo_as: challenge, *proof_as: const_hex::encode(proof.as_bytes()) })
                        .to_string(),
                )
            }
            _ => return Err(Refusal::new(RefusalKind::MalformedChallenge)),
        };
        let status = if body.is_empty() { self.compiled.scheme.success } else { StatusCode::OK };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if let Reply::EchoHeader(field) = reply {
            let name =
                field.place.header_name().and_then(|name| HeaderName::try_from(name.trim()).ok());
            let (name, mut value) = name
                .zip(fit.and_then(|text| HeaderValue::from_str(text).ok()))
                .ok_or(RefusalKind::MalformedChallenge)?;
            value.set_sensitive(true);
            response.headers_mut().insert(name, value);
        }
        Ok(response)
    }
}
