//! The keys of a scheme's table.

use std::{collections::BTreeMap, time::Duration};

use http::{Method, StatusCode};
use serde::Deserialize;

use super::values::{FromConfig, SettingValue, Value};
use crate::{
    scheme::{
        Algorithm, Encoding, Field, Handshake, KeyFormat, Part, Scheme, Setting, TimeFormat, named,
    },
    util::text::printable,
};

#[derive(Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Description {
    preset: Option<String>,
    name: Option<String>,
    signature_header: Option<String>,
    signatures: Vec<Signature>,
    separator: Option<char>,
    more_signature_headers: Option<String>,
    also_prefixed: Vec<Renaming>,
    key_format: Option<KeyFormat>,
    signs: Option<Value<Vec<Part>>>,
    timestamp: Option<Timestamp>,

    id: Option<Value<Field>>,
    ambiguous_id: Option<Value<Field>>,
    unique_bodies: Option<bool>,
    event_type: Option<Value<Vec<Field>>>,
    action: Option<Value<Field>>,

    handshakes: Vec<Value<Handshake>>,
    methods: Option<Value<Vec<Method>>>,
    success: Option<Value<StatusCode>>,
    required_success: Option<Value<StatusCode>>,
    fails_with_5xx: Option<bool>,
    no_retry_after: Option<bool>,
    never_retries: Option<bool>,
    empty_refusals: Option<bool>,
    reply_matters: Option<bool>,
    reply_matters_with: Option<Value<Vec<Field>>>,
    reply_matters_unless: Option<Value<Vec<Field>>>,
    reply_calls_with: Option<String>,

    settings: BTreeMap<String, SettingValue>,
    names_receiver_in: Vec<Binding>,
    root_certificates: Option<String>,
    public_origin: Option<String>,
    stripped_prefix: Option<String>,
    tolerance: Option<Value<Duration>>,
    retention: Option<Value<Duration>>,
    body_limit: Option<usize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `algorithm`, `prefix` and `encoding`")]
struct Signature {
    algorithm: Algorithm,
    #[serde(default)]
    prefix: String,
    encoding: Encoding,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `from` and `to`")]
struct Renaming {
    from: String,
    to: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `field` and `format`")]
struct Timestamp {
    field: Value<Field>,
    format: TimeFormat,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table with `field` and `setting`")]
struct Binding {
    field: Value<Field>,
    setting: Value<Setting>,
}

/// A key that is true or false, its value, and the method that it calls if it is true.
type Switch = (&'static str, Option<bool>, fn(Scheme) -> Scheme);

/// A preset, by its own name or that of its function.
pub(super) fn preset(name: &str) -> Result<Scheme, String> {
    named(&name.trim().to_ascii_lowercase().replace('_', "-"))
        .ok_or_else(|| format!("there is no preset \"{}\"", printable(name, 64)))
}

impl Description {
    pub(super) fn into_scheme(self) -> Result<Scheme, String> {
        self.check_rivals()?;
        let mut scheme = self.apply_switches(self.base()?)?;
        for (name, value) in self.settings {
            let setting = Setting::from_config(name)?;
            scheme = scheme.with(value.into_texts(), |it, text| it.setting(setting, text));
        }
        Ok(scheme
            .with(self.signatures, |it, new| it.signature(new.algorithm, new.prefix, new.encoding))
            .with(self.separator, Scheme::separator)
            .with(self.more_signature_headers, Scheme::more_signature_headers)
            .with(self.also_prefixed, |it, Renaming { from, to }| it.also_prefixed(from, to))
            .with(self.key_format, Scheme::key_format)
            .with_value(self.signs, Scheme::signs)
            .with(self.timestamp, |it, Timestamp { field, format }| it.timestamp(field.0, format))
            .with_value(self.id, Scheme::id)
            .with_value(self.ambiguous_id, Scheme::ambiguous_id)
            .with_value(self.event_type, Scheme::event_type)
            .with_value(self.action, Scheme::action)
            .with_value(self.handshakes, Scheme::handshake)
            .with_value(self.methods, Scheme::methods)
            .with_value(self.success, Scheme::success)
            .with_value(self.required_success, Scheme::required_success)
            .with_value(self.reply_matters_with, Scheme::reply_matters_with)
            .with_value(self.reply_matters_unless, Scheme::reply_matters_unless)
            .with(self.reply_calls_with, Scheme::reply_calls_with)
            .with(self.names_receiver_in, |it, new| {
                it.names_receiver_in(new.field.0, new.setting.0)
            })
            .with(self.root_certificates, Scheme::root_certificates)
            .with(self.public_origin, Scheme::public_origin)
            .with(self.stripped_prefix, Scheme::stripped_prefix)
            .with_value(self.tolerance, Scheme::tolerance)
            .with_value(self.retention, Scheme::retention)
            .with(self.body_limit, Scheme::body_limit))
    }

    fn base(&self) -> Result<Scheme, String> {
        match (&self.preset, &self.name, &self.signature_header) {
            // Signatures would be added to the preset's own, where the file reads as if they replaced them.
            (Some(name), None, None) if self.signatures.is_empty() => preset(name),
            (Some(_), ..) => {
                Err("a `preset` has its own `name`, `signature_header` and `signatures`".into())
            }
            (None, Some(name), Some(header)) => Ok(Scheme::new(name.clone(), header.clone())),
            (None, ..) => {
                Err("a scheme needs a `preset`, or a `name` and a `signature_header`".into())
            }
        }
    }

    /// Refuses keys that set the same thing. In code the later call counts, but a table has no order.
    fn check_rivals(&self) -> Result<(), String> {
        let rivals: [(&str, &[bool]); 3] = [
            ("`id` and `ambiguous_id`", &[self.id.is_some(), self.ambiguous_id.is_some()]),
            (
                "`success` and `required_success`",
                &[self.success.is_some(), self.required_success.is_some()],
            ),
            (
                "`reply_matters`, `reply_matters_with` and `reply_matters_unless`",
                &[
                    self.reply_matters == Some(true),
                    self.reply_matters_with.is_some(),
                    self.reply_matters_unless.is_some(),
                ],
            ),
        ];
        match rivals.iter().find(|(_, given)| given.iter().filter(|given| **given).count() > 1) {
            Some((keys, _)) => Err(format!("give only one of {keys}")),
            None => Ok(()),
        }
    }

    fn apply_switches(&self, scheme: Scheme) -> Result<Scheme, String> {
        let switches: [Switch; 6] = [
            ("unique_bodies", self.unique_bodies, Scheme::unique_bodies),
            ("fails_with_5xx", self.fails_with_5xx, Scheme::fails_with_5xx),
            ("no_retry_after", self.no_retry_after, Scheme::no_retry_after),
            ("never_retries", self.never_retries, Scheme::never_retries),
            ("empty_refusals", self.empty_refusals, Scheme::empty_refusals),
            ("reply_matters", self.reply_matters, Scheme::reply_matters),
        ];
        switches.into_iter().try_fold(scheme, |scheme, (key, value, turn_on)| match value {
            Some(true) => Ok(turn_on(scheme)),
            Some(false) if self.preset.is_some() => {
                Err(format!("a preset's `{key}` cannot be turned off"))
            }
            _ => Ok(scheme),
        })
    }
}

impl Scheme {
    /// Calls `method` for each value that was given.
    fn with<T>(
        self,
        values: impl IntoIterator<Item = T>,
        method: impl Fn(Self, T) -> Self,
    ) -> Self {
        values.into_iter().fold(self, method)
    }

    fn with_value<T>(
        self,
        values: impl IntoIterator<Item = Value<T>>,
        method: impl Fn(Self, T) -> Self,
    ) -> Self {
        self.with(values, |scheme, Value(value)| method(scheme, value))
    }
}
