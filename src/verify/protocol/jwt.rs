//! A JSON Web Token in a header, whose claims tie it to the body and the receiver.

use std::{borrow::Cow, time::Duration};

use http::request::Parts;
use sha2::{Digest, Sha256};

use super::{jws::Jws, pubsub};
use crate::{
    crypto::decode,
    payload::object::{Malformed, Object},
    refusal::{Refusal, RefusalKind},
    scheme::{EventNames, Jwt, JwtTimes, KeysFrom, TimeFormat, UrlForm},
    util::route::original_uri,
    verify::{
        Engine,
        envelope::{Envelope, KeyRef},
        headers::{after_prefix, malformed, missing, single},
        hints::for_body,
        time,
    },
};

const MAX_TOKEN: usize = 16 << 10;
const MAX_KEY_ID: usize = 128;

pub(super) fn open<'a>(
    engine: &Engine,
    profile: &Jwt,
    parts: &'a Parts,
    body: &'a [u8],
) -> Result<Envelope<'a>, Refusal> {
    let (name, format) =
        (&engine.compiled.header_set.signature, &engine.compiled.scheme.signatures[0]);
    let bad_token = |Malformed| malformed(name);
    let line = single(&parts.headers, name)?.ok_or_else(|| missing(name))?;
    let token =
        after_prefix(line.as_bytes(), &format.prefix).filter(|token| token.len() <= MAX_TOKEN);
    let token = token.and_then(|token| str::from_utf8(token.trim_ascii()).ok()).ok_or(Malformed);
    let jws = token.and_then(Jws::parse).map_err(bad_token)?;
    let key = jws
        .header(format.algorithm)
        .and_then(|header| key(profile.keys, &header))
        .map_err(bad_token)?;
    let claims = Object::parse(&jws.claims).map_err(bad_token)?;
    let claim = |claim| claims.text(claim).map_err(bad_token);

    let issuer = claim("iss")?.unwrap_or_default();
    let is_true = |name: &&str| matches!(claims.raw(name), Ok(Some("true")));
    if !(profile.issuers.is_empty() || profile.issuers.contains(&&*issuer))
        || !profile.must_be_true.iter().all(is_true)
    {
        return Err(malformed(name));
    }
    let signed_at =
        check_times(engine, profile.times, claim).map_err(|refusal| refusal.in_header(name))?;
    for (name, setting) in profile.receiver {
        engine.require_own(*setting, claim(name)?.as_deref())?;
    }
    if let Some(name) = profile.url
        && !claim(name)?.is_some_and(|url| is_own_url(engine, parts, &url))
    {
        return Err(RefusalKind::OtherReceiver.into());
    }
    if let Some((hash, encoding)) = profile.body_hash {
        let hash = claim(hash)?.ok_or(RefusalKind::IncompleteSignature)?;
        if decode(hash.as_bytes(), encoding).as_deref() != Some(&Sha256::digest(body)[..]) {
            return Err(Refusal::new(RefusalKind::SignatureMismatch)
                .with_hint(for_body(&parts.headers, body)));
        }
    }
    let envelope = Envelope {
        key,
        signed_at,
        ..Envelope::new(format.algorithm, jws.signed.as_bytes(), jws.signature.clone())
    };
    Ok(match profile.names_events {
        EventNames::AsDescribed => envelope,
        EventNames::AsPubSub => pubsub::named(engine, envelope, parts, body),
    })
}

fn key(keys: KeysFrom, header: &Object<'_>) -> Result<KeyRef<'static>, Malformed> {
    let id = || {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        let id = header.required("kid")?;
        let fits = (1..=MAX_KEY_ID).contains(&id.len()) && id.bytes().all(is_plain);
        if fits { Ok(Cow::<str>::Owned(id.into_owned())) } else { Err(Malformed) }
    };
    Ok(match keys {
        KeysFrom::KeySet(url) => KeyRef::Fetched { document: url.into(), id: Some(id()?) },
        KeysFrom::PlaidLookup => KeyRef::Fetched { document: id()?, id: None },
        _ => KeyRef::Secrets,
    })
}

/// When the token was issued, if it must say so and may be used now.
fn check_times<'c>(
    engine: &Engine,
    times: JwtTimes,
    claim: impl Fn(&'static str) -> Result<Option<Cow<'c, str>>, Refusal>,
) -> Result<Option<Duration>, Refusal> {
    // A time may have a fraction.
    let time = |name| {
        let parse = |text: Cow<'_, str>| {
            let seconds = text.split('.').next().unwrap_or_default();
            time::parse(seconds.as_bytes(), TimeFormat::Seconds)
                .ok_or(Refusal::new(RefusalKind::MalformedTimestamp))
        };
        claim(name)?.map(parse).transpose()
    };
    let required = |name| time(name)?.ok_or(Refusal::new(RefusalKind::MalformedTimestamp));
    let (now, tolerance) =
        (Duration::from_secs(engine.now().as_secs()), engine.compiled.scheme.tolerance);
    let (issued_at, end) = match times {
        JwtTimes::None => return Ok(None),
        JwtTimes::IssuedAt => (required("iat")?, required("iat")?),
        JwtTimes::Lifetime => (required("iat")?, required("exp")?),
    };
    let start = time("nbf")?.map_or(issued_at, |not_before| not_before.max(issued_at));
    time::within(start.max(now), now, tolerance)?;
    time::within(end.min(now), now, tolerance)?;
    Ok(Some(issued_at))
}

fn is_own_url(engine: &Engine, parts: &Parts, url: &str) -> bool {
    let (Some(base), uri) = (&engine.compiled.public_base, original_uri(parts)) else {
        return false;
    };
    base.spellings(UrlForm::Exact, uri)
        .chain(base.respellings(UrlForm::Exact, uri))
        .any(|own| own == url)
}
