//! How the arguments of the builder's methods are written.

use std::time::Duration;

use http::{Method, StatusCode};
use serde::{Deserialize, Deserializer, de::Error};

use super::interned::Interned;
use crate::scheme::{Field, Handshake, Part, Reply, Setting, UrlForm};

/// A type of the builder's, and the form in which configuration has it.
pub(super) trait FromConfig: Sized {
    type Written: for<'de> Deserialize<'de>;

    fn from_config(written: Self::Written) -> Result<Self, String>;
}

/// Converts while it is being read, so that the format's error points at the value.
pub(super) struct Value<T>(pub(super) T);

impl<'de, T: FromConfig> Deserialize<'de> for Value<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::from_config(T::Written::deserialize(deserializer)?).map(Self).map_err(D::Error::custom)
    }
}

impl<T: FromConfig> FromConfig for Vec<T> {
    type Written = Vec<Value<T>>;

    fn from_config(list: Vec<Value<T>>) -> Result<Self, String> {
        Ok(list.into_iter().map(|Value(item)| item).collect())
    }
}

impl FromConfig for Duration {
    type Written = String;

    fn from_config(text: String) -> Result<Self, String> {
        humantime::parse_duration(text.trim())
            .map_err(|_| "a duration is a number and a unit, such as 90s, 10m or 7d".into())
    }
}

impl FromConfig for Method {
    type Written = String;

    fn from_config(text: String) -> Result<Self, String> {
        text.to_ascii_uppercase().parse().map_err(|_| "a method is a word such as POST".into())
    }
}

impl FromConfig for StatusCode {
    type Written = u16;

    fn from_config(code: u16) -> Result<Self, String> {
        Self::from_u16(code).map_err(|_| "a status has three digits".into())
    }
}

impl FromConfig for Setting {
    type Written = String;

    fn from_config(name: String) -> Result<Self, String> {
        name.parse::<Self>().map_err(|error| error.to_string())
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a setting's value is a text, a whole number or a list of texts")]
pub(super) enum SettingValue {
    Text(String),
    Number(u64),
    List(Vec<String>),
}

impl SettingValue {
    pub(super) fn into_texts(self) -> Vec<String> {
        match self {
            Self::Text(text) => vec![text],
            Self::Number(number) => vec![number.to_string()],
            Self::List(texts) => texts,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a field such as { json = \"id\" }")]
pub(super) struct WrittenField {
    header: Option<String>,
    signature_entry: Option<String>,
    query: Option<String>,
    form: Option<String>,
    json: Option<String>,
    empty_json_list: Option<String>,
    json_key_beside: Option<String>,
    equal_to: Option<String>,
    other_than: Option<String>,
}

impl FromConfig for Field {
    type Written = WrittenField;

    fn from_config(written: WrittenField) -> Result<Self, String> {
        let places = [
            written.header.map(Self::header),
            written.signature_entry.map(Self::signature_entry),
            written.query.map(Self::query),
            written.form.map(Self::form),
            written.json.map(Self::json),
            written.empty_json_list.map(Self::empty_json_list),
            written.json_key_beside.map(Self::json_key_beside),
        ];
        let field = only_one(places)
            .ok_or("a field has exactly one place, such as `header`, `json` or `form`")?;
        let field = written.equal_to.into_iter().fold(field, Self::equal_to);
        Ok(written.other_than.into_iter().fold(field, Self::other_than))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum WrittenPart {
    Text(Interned),
    Id,
    Timestamp,
    Body,
    JsonBody,
    JsonObject,
    Payload,
    Method,
    Url(WrittenUrlForm),
    SortedForm(Interned),
    SortedFields,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum WrittenUrlForm {
    Exact,
    EitherPort,
    Unescaped(Interned),
}

impl FromConfig for Part {
    type Written = WrittenPart;

    fn from_config(written: WrittenPart) -> Result<Self, String> {
        Ok(match written {
            WrittenPart::Text(text) => Self::Text(text.0),
            WrittenPart::Id => Self::Id,
            WrittenPart::Timestamp => Self::Timestamp,
            WrittenPart::Body => Self::Body,
            WrittenPart::JsonBody => Self::JsonBody,
            WrittenPart::JsonObject => Self::JsonObject,
            WrittenPart::Payload => Self::Payload,
            WrittenPart::Method => Self::Method,
            WrittenPart::Url(form) => Self::Url(match form {
                WrittenUrlForm::Exact => UrlForm::Exact,
                WrittenUrlForm::EitherPort => UrlForm::EitherPort,
                WrittenUrlForm::Unescaped(characters) => UrlForm::Unescaped(characters.0),
            }),
            WrittenPart::SortedForm(parameter) => Self::SortedForm(parameter.0),
            WrittenPart::SortedFields => Self::SortedFields,
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum WrittenReply {
    Empty,
    Json(Interned),
    Echo(Value<Field>),
    EchoHeader(Value<Field>),
    EchoAs { key: Interned, challenge: Value<Field> },
    Proof { challenge: Value<Field>, echo_as: Interned, proof_as: Interned },
}

impl FromConfig for Reply {
    type Written = WrittenReply;

    fn from_config(written: WrittenReply) -> Result<Self, String> {
        Ok(match written {
            WrittenReply::Empty => Self::Empty,
            WrittenReply::Json(text) => Self::Json(text.0),
            WrittenReply::Echo(challenge) => Self::Echo(challenge.0),
            WrittenReply::EchoHeader(header) => Self::EchoHeader(header.0),
            WrittenReply::EchoAs { key, challenge } => Self::EchoAs(key.0, challenge.0),
            WrittenReply::Proof { challenge, echo_as, proof_as } => {
                Self::Proof { challenge: challenge.0, echo_as: echo_as.0, proof_as: proof_as.0 }
            }
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table that describes a handshake")]
pub(super) struct WrittenHandshake {
    signed: Option<Value<Field>>,
    unsigned: Option<Value<Field>>,
    with_token: Option<MarkAndToken>,
    delivers_secret: Option<Value<Field>>,
    #[serde(default)]
    head: bool,
    reply: Option<Value<Reply>>,
    by: Option<Value<Method>>,
    unless: Option<Value<Field>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `mark` and `token`")]
struct MarkAndToken {
    mark: Value<Field>,
    token: Value<Field>,
}

impl FromConfig for Handshake {
    type Written = WrittenHandshake;

    fn from_config(written: WrittenHandshake) -> Result<Self, String> {
        // With another method and no mark, every delivery by that method would be answered and never run.
        if written.head && (written.reply.is_some() || written.by.is_some()) {
            return Err("a `head` handshake takes no `reply` or `by`".into());
        }
        let reply = || written.reply.as_ref().map_or(Reply::Empty, |reply| reply.0.clone());
        let kinds = [
            written.signed.map(|mark| Self::signed(mark.0, reply())),
            written.unsigned.map(|mark| Self::unsigned(mark.0, reply())),
            written.with_token.map(|both| Self::with_token(both.mark.0, both.token.0, reply())),
            written.delivers_secret.map(|secret| Self::delivers_secret(secret.0, reply())),
            written.head.then(Self::head),
        ];
        let handshake = only_one(kinds).ok_or(
            "a handshake has exactly one of `signed`, `unsigned`, `with_token`, `delivers_secret` and `head`",
        )?;
        let handshake = written.by.into_iter().fold(handshake, |it, method| it.by(method.0));
        Ok(written.unless.into_iter().fold(handshake, |it, field| it.unless(field.0)))
    }
}

fn only_one<T>(choices: impl IntoIterator<Item = Option<T>>) -> Option<T> {
    let mut given = choices.into_iter().flatten();
    given.next().filter(|_| given.next().is_none())
}
