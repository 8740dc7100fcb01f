//! Writes an event's id, type and time where a scheme reads them.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use super::{
    DeliveryError,
    json::{fill, slot},
};
use crate::{
    scheme::{Field, Part, Place, Scheme, TimeFormat},
    sign::write_time,
};

#[derive(Clone)]
pub(super) struct Event {
    pub(super) body: Body,
    pub(super) id: Text,
    pub(super) event_type: Text,
    /// Random text that is the same in each attempt, for fields that tell events apart.
    pub(super) nonce: String,
}

#[derive(Clone)]
pub(super) enum Body {
    /// A document into which the fields that the scheme keeps in the body are written.
    Json(Value),
    Exact(Bytes),
}

#[derive(Clone)]
pub(super) enum Text {
    /// The user's own value. It is an error if the request cannot carry it.
    Chosen(String),
    /// A default, which is written only where there is an empty place for it.
    Fallback(String),
}

impl Event {
    /// The body, after the event's headers have been added to `headers`.
    pub(super) fn write(
        mut self,
        scheme: &Scheme,
        now: Duration,
        headers: &mut HeaderMap,
    ) -> Result<Bytes, DeliveryError> {
        let type_field = scheme.event_type.iter().find(|field| field.is_unconditional());
        let texts = [("id", scheme.id.as_ref(), &self.id), ("type", type_field, &self.event_type)];
        for (_, field, text) in texts {
            match (field.map(|field| &field.place), &mut self.body) {
                (Some(Place::Header(name)), _) => text.write_header(name, headers)?,
                (Some(place), Body::Json(document)) => text.write_json(place, document),
                _ => {}
            }
        }
        let body = match self.body {
            Body::Exact(bytes) => bytes,
            Body::Json(mut document) => {
                write_json_time(scheme, now, &mut document);
                for (field, setting) in &scheme.receiver.bound {
                    if let Place::Json(path) = &field.place {
                        fill(&mut document, path, scheme.receiver.first(*setting));
                    }
                }
                match scheme.content.contains(&Part::SortedFields) {
                    true => as_form(&document)?.into(),
                    false => document.to_string().into(),
                }
            }
        };
        texts.into_iter().try_for_each(|(what, field, text)| text.check(what, field, &body))?;
        Ok(body)
    }
}

impl Text {
    fn write_header(&self, name: &str, headers: &mut HeaderMap) -> Result<(), DeliveryError> {
        let name = HeaderName::try_from(name.trim()).map_err(DeliveryError::new)?;
        let text = match self {
            Self::Fallback(_) if headers.contains_key(&name) => return Ok(()),
            Self::Chosen(text) | Self::Fallback(text) => text,
        };
        let value = HeaderValue::from_bytes(text.as_bytes())
            .map_err(|_| DeliveryError::new(format!("{name} cannot hold a control character")))?;
        headers.insert(name, value);
        Ok(())
    }

    fn write_json(&self, place: &Place, document: &mut Value) {
        let (Self::Chosen(text) | Self::Fallback(text)) = self;
        match place {
            Place::Json(path) => match (slot(document, path), self) {
                (Some(slot @ Value::Number(_)), Self::Chosen(_)) => {
                    *slot = text.parse().map_or_else(|_| json!(text), Value::Number);
                }
                (Some(slot), Self::Chosen(_)) | (Some(slot @ Value::Null), _) => {
                    *slot = json!(text)
                }
                _ => {}
            },
            Place::KeyBeside(known) => {
                if let Some(object) = document.as_object_mut()
                    && object.keys().all(|key| key == known)
                {
                    object.insert(text.clone(), json!({}));
                }
            }
            _ => {}
        }
    }

    fn check(&self, what: &str, field: Option<&Field>, body: &[u8]) -> Result<(), DeliveryError> {
        let Self::Chosen(text) = self else { return Ok(()) };
        let problem = match field {
            None => format!("this sender gives no {what}"),
            Some(_) if text.trim().is_empty() => format!("the {what} is empty"),
            Some(field) if field.read(Some(text), "", body).as_deref() == Some(text) => {
                return Ok(());
            }
            Some(_) => {
                format!("this sender keeps the {what} in the body, which has another or none")
            }
        };
        Err(DeliveryError::new(problem))
    }
}

/// A form with the fields of an object. A value that is not a string is written as JSON.
fn as_form(document: &Value) -> Result<String, DeliveryError> {
    let fields = document.as_object().ok_or_else(|| {
        DeliveryError::new("this sender's bodies are forms, so give the fields as a JSON object")
    })?;
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let pairs = fields.iter().map(|(name, value)| (name, text(value)));
    Ok(form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

fn write_json_time(scheme: &Scheme, now: Duration, document: &mut Value) {
    if let Some((Place::Json(path), format)) = &scheme.timestamp
        && let Some(slot) = slot(document, path)
    {
        let time = write_time(now, *format);
        *slot = match format {
            TimeFormat::Rfc3339 | TimeFormat::Rfc3339AnyOffset => Value::String(time),
            _ => time.parse().map_or(Value::Null, Value::Number),
        };
    }
}
