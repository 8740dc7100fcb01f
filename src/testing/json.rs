//! Writes values into a JSON document.

use serde_json::{Value, json};

use super::DeliveryError;
use crate::payload;

/// Writes `value` at `path`, unless something is there or the document has another shape.
pub(super) fn fill(document: &mut Value, path: &str, value: impl Into<Value>) {
    if let Some(slot @ Value::Null) = slot(document, path) {
        *slot = value.into();
    }
}

/// Writes `value` at `path`, in place of whatever is there.
pub(super) fn put(
    document: &mut Value,
    path: &str,
    value: impl Into<Value>,
) -> Result<(), DeliveryError> {
    *slot(document, path).ok_or_else(|| no_place_for(path))? = value.into();
    Ok(())
}

/// The elements of the list at `path`.
pub(super) fn list<'a>(
    document: &'a mut Value,
    path: &str,
) -> Result<&'a mut Vec<Value>, DeliveryError> {
    slot(document, path).and_then(Value::as_array_mut).ok_or_else(|| no_place_for(path))
}

fn no_place_for(path: &str) -> DeliveryError {
    DeliveryError::new(format!("the body's shape leaves no place for this sender's `{path}`"))
}

/// The value at a path of keys and list indexes, with any missing objects and lists made on the way.
///
/// A list grows by one element at most, so that a large index cannot exhaust memory.
pub(super) fn slot<'a>(document: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    path.split('.').try_fold(document, |value, step| {
        let index = payload::json::index(step);
        if value.is_null() || (index == Some(0) && *value == json!({})) {
            *value = if index == Some(0) { json!([]) } else { json!({}) };
        }
        match (value, index) {
            (Value::Array(list), Some(index)) => {
                if index == list.len() {
                    list.push(Value::Null);
                }
                list.get_mut(index)
            }
            (value, _) => Some(value.as_object_mut()?.entry(step).or_insert(Value::Null)),
        }
    })
}
