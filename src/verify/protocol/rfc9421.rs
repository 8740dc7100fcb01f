//! HTTP Message Signatures, RFC 9421, with the `Content-Digest` of RFC 9530.
//!
//! The RFC leaves it to the receiver what must be covered. Here that is the method, the URL, the body's
//! digest and a time.

use std::time::Duration;

use http::{HeaderMap, HeaderName, Method, Uri, request::Parts};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sfv::{Dictionary, FieldType, InnerList, Item, ListEntry, Parser};
use sha2::{Digest, Sha256, Sha512};

use crate::{
    refusal::{Hint, Refusal, RefusalKind},
    scheme::{Setting, UrlForm},
    util::route::original_uri,
    verify::{
        Engine,
        envelope::Envelope,
        headers::{malformed, missing},
        hints::for_body,
        time,
    },
};

pub(crate) const INPUT: HeaderName = HeaderName::from_static("signature-input");
pub(crate) const DIGEST: HeaderName = HeaderName::from_static("content-digest");
const MAX_FIELD: usize = 16 << 10;
const MAX_COMPONENTS: usize = 64;
/// What a query's names and values are escaped with in the base, as in a form but with `%20` for a space.
const FORM_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'*').remove(b'-').remove(b'.').remove(b'_');

pub(super) fn open<'a>(
    engine: &Engine,
    parts: &Parts,
    body: &[u8],
) -> Result<Envelope<'a>, Refusal> {
    let (scheme, header) = (&engine.compiled.scheme, &engine.compiled.header_set.signature);
    let (inputs, signatures) =
        (dictionary(&parts.headers, &INPUT)?, dictionary(&parts.headers, header)?);
    let text = |input: &'_ InnerList, name: &str| {
        input.params.get(name)?.as_string().map(|text| text.as_str().to_owned())
    };
    // A proxy may have added signatures of its own, under other keys.
    let ours = inputs.iter().find_map(|(label, entry)| match entry {
        ListEntry::InnerList(input)
            if text(input, "keyid").is_some_and(|id| scheme.receiver.has(Setting::Keyid, &id)) =>
        {
            Some((label, input))
        }
        _ => None,
    });
    let (label, input) = ours.ok_or(
        Refusal::new(RefusalKind::UntrustedKey).with_hint(Hint::Setting(Setting::Keyid.name())),
    )?;
    let signature = signatures.get(label).and_then(bytes).ok_or_else(|| malformed(header))?;
    if input.params.contains_key("alg")
        && !text(input, "alg").is_some_and(|alg| scheme.receiver.has(Setting::Alg, &alg))
    {
        return Err(Refusal::new(RefusalKind::SignatureMismatch).with_hint(Hint::OtherAlgorithm));
    }
    let covers =
        |name| input.items.iter().any(|item| item.params.is_empty() && name_of(item) == Some(name));
    let covers_url = covers("@target-uri") || (covers("@authority") && covers("@path"));
    if !(covers("@method") && covers("content-digest") && covers_url) {
        return Err(Refusal::new(RefusalKind::IncompleteSignature).in_header(&INPUT));
    }
    let signed_at = check_times(engine, input).map_err(|refusal| refusal.in_header(&INPUT))?;
    check_digest(&parts.headers, body)?;

    let url = engine
        .compiled
        .public_base
        .as_ref()
        .and_then(|base| base.spellings(UrlForm::Exact, original_uri(parts)).next());
    let base = url.and_then(|url| base(input, &parts.method, &url.parse().ok()?, &parts.headers));
    let base = base.ok_or_else(|| malformed(&INPUT))?;
    Ok(Envelope {
        signed_at: Some(signed_at),
        ..Envelope::new(scheme.signatures[0].algorithm, base, signature.into())
    })
}

/// The signature base of a request to `url`, or `None` if a component is absent, repeated or not supported.
pub(crate) fn base(
    input: &InnerList,
    method: &Method,
    url: &Uri,
    headers: &HeaderMap,
) -> Option<Vec<u8>> {
    let mut base = Vec::new();
    for (index, item) in input.items.iter().enumerate() {
        if index == MAX_COMPONENTS || input.items[..index].contains(item) {
            return None;
        }
        base.extend(
            [item.serialize().as_bytes(), b": ", &component(item, method, url, headers)?, b"\n"]
                .concat(),
        );
    }
    let parameters = vec![ListEntry::InnerList(input.clone())].serialize()?;
    base.extend(format!("\"@signature-params\": {parameters}").as_bytes());
    Some(base)
}

fn component(item: &Item, method: &Method, url: &Uri, headers: &HeaderMap) -> Option<Vec<u8>> {
    let value = match (name_of(item)?, item.params.len()) {
        ("@method", 0) => method.to_string(),
        ("@target-uri", 0) => url.to_string(),
        ("@authority", 0) => {
            let default_port = if url.scheme_str()? == "https" { ":443" } else { ":80" };
            let authority = url.authority()?.as_str();
            authority.strip_suffix(default_port).unwrap_or(authority).to_ascii_lowercase()
        }
        ("@scheme", 0) => url.scheme_str()?.into(),
        ("@request-target", 0) => url.path_and_query()?.to_string(),
        ("@path", 0) => url.path().into(),
        ("@query", 0) => format!("?{}", url.query().unwrap_or_default()),
        ("@query-param", 1) => {
            let wanted = item.params.get("name")?.as_string()?.as_str();
            let escaped = |text: &str| utf8_percent_encode(text, FORM_ESCAPED).to_string();
            let mut values = form_urlencoded::parse(url.query()?.as_bytes())
                .filter(|(name, _)| escaped(name) == wanted);
            values.next().filter(|_| values.next().is_none()).map(|(_, value)| escaped(&value))?
        }
        (name, 0) => return joined(headers, &HeaderName::from_lowercase(name.as_bytes()).ok()?),
        _ => return None,
    };
    Some(value.into_bytes())
}

/// When the request was signed, if it may be used now.
fn check_times(engine: &Engine, input: &InnerList) -> Result<Duration, Refusal> {
    let time = |name| {
        let seconds = input
            .params
            .get(name)
            .and_then(|value| u64::try_from(i64::from(value.as_integer()?)).ok());
        seconds.map(Duration::from_secs).ok_or(RefusalKind::MalformedTimestamp)
    };
    let (created, now) = (time("created")?, Duration::from_secs(engine.now().as_secs()));
    let tolerance = engine.compiled.scheme.tolerance;
    time::within(created, now, tolerance)?;
    // A diagnosis asks for no limit at all.
    if input.params.contains_key("expires") && tolerance != Duration::MAX {
        time::within(time("expires")?.min(now), now, Duration::ZERO)?;
    }
    Ok(created)
}

/// Every digest under an algorithm that is still strong must be the body's, and there must be one.
fn check_digest(headers: &HeaderMap, body: &[u8]) -> Result<(), Refusal> {
    let digests = dictionary(headers, &DIGEST)?;
    let matches = [
        digests.get("sha-256").map(|given| bytes(given) == Some(&Sha256::digest(body)[..])),
        digests.get("sha-512").map(|given| bytes(given) == Some(&Sha512::digest(body)[..])),
    ];
    match matches.into_iter().flatten().min() {
        Some(true) => Ok(()),
        Some(false) => Err(Refusal::new(RefusalKind::SignatureMismatch)
            .in_header(&DIGEST)
            .with_hint(for_body(headers, body))),
        None => Err(Refusal::new(RefusalKind::IncompleteSignature).in_header(&DIGEST)),
    }
}

fn dictionary(headers: &HeaderMap, name: &HeaderName) -> Result<Dictionary, Refusal> {
    let field = joined(headers, name).ok_or_else(|| missing(name))?;
    let parsed = (field.len() <= MAX_FIELD).then(|| Parser::new(&field).parse().ok());
    parsed.flatten().ok_or_else(|| malformed(name))
}

/// The lines of a header as one value.
fn joined(headers: &HeaderMap, name: &HeaderName) -> Option<Vec<u8>> {
    let lines =
        Vec::from_iter(headers.get_all(name).iter().map(|line| line.as_bytes().trim_ascii()));
    (!lines.is_empty()).then(|| lines.join(&b", "[..]))
}

fn name_of(item: &Item) -> Option<&str> {
    Some(item.bare_item.as_string()?.as_str())
}

fn bytes(entry: &ListEntry) -> Option<&[u8]> {
    match entry {
        ListEntry::Item(item) => item.bare_item.as_byte_sequence(),
        ListEntry::InnerList(_) => None,
    }
}
