//! The checks that refuse an unusable or unsafe scheme at set-up.

use super::{
    Algorithm, Encoding, Field, Handshake, IdBounds, KeyFormat, Part, Place, Protocol, Reply,
    Scheme, Trust, entries::is_separator,
};
use crate::error::{ConfigError, ConfigErrorKind};

/// Whether the scheme has a problem, and the words for it.
type Check = (bool, &'static str);

pub(super) fn first_problem(scheme: &Scheme) -> Option<&'static str> {
    let handshakes = scheme.handshakes.iter().flat_map(|handshake| of_handshake(scheme, handshake));
    let of_template = of_signature(scheme).into_iter().chain(of_content(scheme));
    let is_template = scheme.protocol.is_template();
    let mut checks = [(scheme.name.is_empty(), "it has no name")]
        .into_iter()
        .chain(of_template.filter(|_| is_template))
        .chain(of_protocol(scheme).into_iter().filter(|_| !is_template))
        .chain(of_fields(scheme))
        .chain(handshakes);
    checks.find_map(|(found, problem)| found.then_some(problem))
}

/// Settings that describe a template's signature would seem to add a check to any other, and do nothing.
fn of_protocol(scheme: &Scheme) -> [Check; 2] {
    let own_signatures = usize::from(!matches!(scheme.protocol, Protocol::Custom(..)));
    let describes_template = scheme.content != [Part::Body]
        || scheme.signatures.len() != own_signatures
        || scheme.timestamp.as_ref().is_some_and(|(place, _)| *place != Place::Found)
        || scheme.more_signature_headers.is_some()
        || !scheme.renamings.is_empty();
    [
        (
            describes_template,
            "its way of signing is fixed, so it takes no signature, signed content or timestamp",
        ),
        (
            scheme.timestamp.is_none() && scheme.tolerance != Scheme::DEFAULT_TOLERANCE,
            "it signs no time, so a tolerance would do nothing",
        ),
    ]
}

fn of_signature(scheme: &Scheme) -> [Check; 8] {
    let formats = || scheme.signatures.iter();
    let time_prefix = match &scheme.timestamp {
        Some((Place::Entry(prefix), _)) => Some(prefix),
        _ => None,
    };
    let mut prefixes = formats().map(|format| &format.prefix).chain(time_prefix);
    [
        (
            scheme.key_format == KeyFormat::UserAndPassword && !scheme.sends_token(),
            "KeyFormat::UserAndPassword goes only with Algorithm::Token",
        ),
        (scheme.signatures.is_empty(), "it accepts no signature"),
        (time_prefix.is_some_and(|prefix| prefix.is_empty()), "its timestamp entry has no prefix"),
        (
            prefixes.any(|prefix| !prefix.bytes().all(|byte| (b' '..=b'~').contains(&byte))),
            "a prefix is not printable ASCII",
        ),
        (
            scheme.separator.is_some_and(|separator| !is_separator(separator)),
            "the separator must be a space, a comma or a semicolon",
        ),
        (
            formats().any(|format| {
                (format.algorithm == Algorithm::Token) != (format.encoding == Encoding::Text)
            }),
            "Algorithm::Token and Encoding::Text go only with each other",
        ),
        (
            scheme.sends_token() && (formats().len() > 1 || scheme.separator.is_some()),
            "a token must be alone in its header",
        ),
        (
            scheme.sends_token() && (scheme.content != [Part::Body] || scheme.timestamp.is_some()),
            "a token signs nothing, so it takes no content or timestamp",
        ),
    ]
}

fn of_content(scheme: &Scheme) -> [Check; 7] {
    let signs = |part| scheme.content.contains(&part);
    let time = scheme.timestamp.as_ref().map(|(place, _)| place);
    let time_in_head = matches!(time, Some(Place::Header(_) | Place::Entry(_)));
    let id_in_header = scheme.id.as_ref().is_some_and(|id| id.place.header_name().is_some());
    let signs_form_and_url = scheme.signs_sorted_form() && scheme.url_form().is_some();
    [
        (
            ![Part::Body, Part::JsonBody, Part::JsonObject, Part::Payload].into_iter().any(signs)
                && !signs_form_and_url,
            "the signed content leaves out the body",
        ),
        (
            time.is_none() && scheme.tolerance != Scheme::DEFAULT_TOLERANCE,
            "it signs no time, so a tolerance would do nothing",
        ),
        (time_in_head && !signs(Part::Timestamp), "its timestamp is not in the signed content"),
        (signs(Part::Timestamp) && !time_in_head, "it signs a timestamp that no header carries"),
        (
            time.is_some() && !time_in_head && !matches!(time, Some(Place::Json(_))),
            "its timestamp must be in a header or a JSON field",
        ),
        (signs(Part::Id) && !id_in_header, "it signs an id that no header carries"),
        (
            signs(Part::Id) && IdBounds::of(scheme).is_none(),
            "no delimiter separates its signed id from the rest, so bytes of a captured delivery could be shifted into a new id",
        ),
    ]
}

fn of_fields(scheme: &Scheme) -> [Check; 8] {
    let is_header = |field: &&Field| field.place.header_name().is_some();
    let mut fields = scheme.id.iter().chain(&scheme.event_type).chain(&scheme.action);
    let takes_token =
        scheme.handshakes.iter().any(|handshake| matches!(handshake.trust, Trust::VerifyToken(_)));
    [
        (
            fields.any(|field| {
                !is_header(&field) && !field.place.is_body() && field.place != Place::Found
            }),
            "its id, type and action must be in a header or in the body",
        ),
        (
            scheme.event_type.iter().filter(is_header).count() > 1,
            "its type may be in one header at most",
        ),
        (
            scheme.reply_matters.fields().iter().any(|field| !field.place.is_body()),
            "only the body can tell whether the reply matters",
        ),
        (
            places(scheme).filter_map(Place::json_path).any(is_foreign_path),
            "a JSON path must be keys and list indexes with dots between them, such as items.0.id",
        ),
        (
            scheme.receiver.bound.iter().any(|(field, _)| !field.place.is_body()),
            "only the body can name the receiver",
        ),
        (scheme.methods.is_empty(), "it takes no method"),
        (!scheme.success.is_success(), "its success status is not 2xx"),
        (
            scheme.verify_token.is_some() && !takes_token,
            "it has no handshake that takes a verify token",
        ),
    ]
}

/// Every place where the scheme reads a value.
fn places(scheme: &Scheme) -> impl Iterator<Item = &Place> {
    let fields = scheme.id.iter().chain(&scheme.event_type).chain(&scheme.action);
    let fields = fields
        .chain(scheme.reply_matters.fields())
        .chain(scheme.receiver.bound.iter().map(|(field, _)| field))
        .chain(scheme.handshakes.iter().flat_map(Handshake::fields));
    fields.map(|field| &field.place).chain(scheme.timestamp.as_ref().map(|(place, _)| place))
}

/// Whether the path is in the syntax of JSONPath, JSON Pointer or jq, and so would find nothing.
pub(crate) fn is_foreign_path(path: &str) -> bool {
    path.starts_with('/')
        || path.split('.').any(|step| matches!(step, "" | "$" | "*") || step.ends_with(']'))
}

fn of_handshake(scheme: &Scheme, handshake: &Handshake) -> [Check; 3] {
    let signed = handshake.trust == Trust::Signature;
    let mut places = handshake.fields().map(|field| &field.place);
    let shared_keys = scheme.protocol.is_template()
        && scheme.signatures.iter().all(|format| format.algorithm.is_hmac());
    // Anywhere else, the mark could be part of a genuine delivery, which would then be answered unrun.
    let is_apart = |place: &Place| match place {
        Place::Query(_) | Place::Form(_) => true,
        Place::Header(_) => handshake.method.is_some(),
        _ => matches!(handshake.trust, Trust::Expected(_)),
    };
    [
        (signed && !places.clone().all(Place::is_body), "a signed handshake must be in the body"),
        (
            !signed && !places.all(is_apart),
            "an unsigned handshake must be in the query or a form, or in a header if it names its method",
        ),
        // An unsigned proof would sign whatever an unauthenticated client sends.
        (
            matches!(handshake.reply, Reply::Proof { .. }) && !(signed && shared_keys),
            "a proof needs a signed handshake and an HMAC",
        ),
    ]
}

pub(super) fn invalid(scheme: &Scheme, problem: &str) -> ConfigError {
    ConfigError::new(
        ConfigErrorKind::Scheme,
        format!("the scheme {:?} cannot be used: {problem}", scheme.name),
    )
}
