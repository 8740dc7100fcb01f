use std::{collections::BTreeSet, sync::LazyLock};

use http::Method;
use tower_webhook::{
    Verifier,
    scheme::{self, Field, Part, UrlForm},
    testing::ORIGIN,
};

use super::{
    input::Input,
    reach::{reached, reached_if},
    support::{FORM, SECRET, deliver_by_token, head, hex_hmac, hmac_scheme, token_scheme},
};

const NAMES: &[&str] = &["id", "id", "%69d", "idx", "a", "payload", "challenge", "_", "", "+id"];
const WORDS: &[&str] =
    &["1", "b", "+", "%20", "%26", "%3D", "=", "%", "%f", "%ff", "%C3%A9", "é", ";"];

static FIELDS: LazyLock<Verifier> = LazyLock::new(|| {
    let scheme = token_scheme().id(Field::form("id")).action(Field::json("id"));
    Verifier::new(scheme, [SECRET]).unwrap()
});
static SORTED: LazyLock<Verifier> = LazyLock::new(|| {
    let scheme = hmac_scheme().signs([Part::Url(UrlForm::Exact), Part::SortedForm("digest")]);
    Verifier::new(scheme.public_origin(ORIGIN), [SECRET]).unwrap()
});
static ECHO: LazyLock<Verifier> =
    LazyLock::new(|| Verifier::new(scheme::dropbox(), [SECRET]).unwrap());

/// The fields of a form or a query are those that form_urlencoded finds, and JSON is never a form.
pub fn forms(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let fields = (0..=input.below(4))
        .map(|_| [input.pick(NAMES).as_bytes(), b"=", &input.bytes(WORDS, 3)].concat());
    let mut form = Vec::from_iter(fields).join(&b'&');
    while input.one_in(3) {
        input.edit(&mut form, &["&", "=", "%", "id", "{", "\u{feff}"]);
    }
    match input.below(4) {
        0 => field_agrees(&form),
        1 => query_agrees(&form),
        2 => sorted_text_agrees(&form),
        _ => json_is_not_a_form(&String::from_utf8_lossy(&form)),
    }
}

fn first_value(form: &[u8], name: &str) -> Option<String> {
    let mut fields = form_urlencoded::parse(form).into_owned();
    fields.find(|(key, _)| key == name).map(|(_, value)| value).filter(|value| !value.is_empty())
}

/// Other bodies may be taken for something else, but never read in another way.
fn is_plainly_a_form(body: &[u8]) -> bool {
    body.first().is_some_and(u8::is_ascii_alphanumeric) && body.contains(&b'=')
}

fn field_agrees(form: &[u8]) {
    let verified = deliver_by_token(&FIELDS, form);
    if verified.id().is_some() || is_plainly_a_form(form) {
        assert_eq!(verified.id(), first_value(form, "id").as_deref(), "{}", form.escape_ascii());
    }
    reached_if(verified.id().is_some(), "field");
}

fn query_agrees(query: &[u8]) {
    let Some(mut head) = head([b"/?", query].concat(), [("accept", "*/*")]) else { return };
    head.method = Method::GET;
    let reply = ECHO.handshake(&head, &Default::default()).ok().flatten();
    let challenge = first_value(head.uri.query().unwrap_or_default().as_bytes(), "challenge");
    let expected = challenge.filter(|text| !text.contains(char::is_control));
    reached_if(expected.is_some(), "query");
    assert_eq!(reply.map(|reply| reply.into_body()), expected.map(Into::into), "{}", head.uri);
}

fn sorted_text_agrees(form: &[u8]) {
    let fields: BTreeSet<_> = form_urlencoded::parse(form).collect();
    let text = fields.iter().fold(format!("{ORIGIN}/a"), |text, (name, value)| text + name + value);
    let signature = hex_hmac(&[text.as_bytes()]);
    let head = head("/a", [("signature", &*signature), ("content-type", FORM)]).unwrap();
    let passes = SORTED.verify(&head, form.to_vec()).is_ok();
    assert!(passes || !is_plainly_a_form(form), "refused {}", form.escape_ascii());
    reached_if(passes && fields.len() > 1, "sorted");
}

/// A form in a JSON string stays text, whether or not that JSON is itself a form's `payload`.
fn json_is_not_a_form(form: &str) {
    let id = format!("&{form}");
    let document = serde_json::json!({ "id": id }).to_string();
    let mut wrapped = form_urlencoded::Serializer::new(String::new());
    for body in [wrapped.append_pair("payload", &document).finish(), document] {
        let verified = deliver_by_token(&FIELDS, body.as_bytes());
        assert_eq!((verified.id(), verified.action().as_deref()), (None, Some(&*id)), "{body}");
    }
    reached("form inside JSON");
}
