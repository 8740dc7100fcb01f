use std::sync::LazyLock;

use serde_json::Value;
use tower_webhook::{Verifier, scheme::Field};

use super::{
    input::Input,
    reach::{reached, reached_if},
    support::{SECRET, deliver_by_token, positions, token_scheme},
};

/// How much of a document's end the crate searches first.
const NEAR: usize = 256;

const KEYS: &[&str] =
    &["id", "id", "event", "event", r"\u0069d", "idx", "a", "b", "c,", "", r#",\"id"#, "event.id"];
const SCALARS: &[&str] = &["1", "-0", "1.50", "2e3", "18446744073709551616", "null", "true", "[]"];
const STRING_WORDS: &[&str] = &[
    "evt_1",
    "é",
    r"\n",
    r"\\",
    r#"\""#,
    r"\ud83d\ude00",
    ",",
    "}",
    r#",\"id\":\"inner\"}"#,
    "&id=1",
];
const SYNTAX: &[&str] = &["{", "}", "[", "]", ",", ":", "\"", "\\", " ", r#","id":7"#, r"\ud800"];

static VERIFIERS: LazyLock<[Verifier; 2]> = LazyLock::new(|| {
    let top = token_scheme().id(Field::json("id")).event_type([Field::json_key_beside("id")]);
    let nested = token_scheme().id(Field::json("event.id")).action(Field::empty_json_list("event"));
    [top, nested].map(|scheme| Verifier::new(scheme, [SECRET]).unwrap())
});

/// In valid JSON without repeated keys, each field is what serde_json finds there.
pub fn json(bytes: &[u8]) {
    let input = &mut Input::new(bytes);
    let mut text = String::new();
    if input.one_in(16) {
        write_value(input, &mut text, 3);
    } else {
        write_object(input, &mut text, 3);
    }
    let mut document = (text + input.pick(&["", "\n"])).into_bytes();
    while input.one_in(4) {
        input.edit(&mut document, SYNTAX);
    }
    let body = [input.pick(&["", "", "\u{feff}"]).as_bytes(), &document].concat();

    let [top, nested] = VERIFIERS.each_ref().map(|verifier| deliver_by_token(verifier, &body));
    let (id, nested_id, other_key, empty_list) =
        (top.id(), nested.id(), top.event_type(), nested.action());
    let Ok(value) = serde_json::from_slice::<Value>(&document) else { return reached("invalid") };
    if members_written(&document) != members_kept(&value) {
        return reached("repeated keys");
    }

    let shown = String::from_utf8_lossy(&document);
    assert!(agrees(id, &value["id"]), "read {id:?} in {shown}");
    assert!(agrees(nested_id, &value["event"]["id"]), "read {nested_id:?} in {shown}");
    assert_eq!(empty_list.is_some(), value["event"] == Value::Array(Vec::new()), "{shown}");
    let others = Vec::from_iter(value.as_object().into_iter().flatten().map(|(key, _)| &**key));
    match other_key.as_deref() {
        Some(key) => assert!(key != "id" && others.contains(&key), "read {key:?} in {shown}"),
        None => assert!(others.contains(&"") || others.iter().all(|key| *key == "id"), "{shown}"),
    }

    reached_if(id.is_some(), "id");
    reached_if(nested_id.is_some(), "nested id");
    if let Some(start) = document.len().checked_sub(NEAR)
        && !positions(&document[start..], br#","id""#).is_empty()
    {
        reached_if(id.is_some(), "id near the end");
        reached_if(value.get("id").is_none(), "only an inner id near the end");
    }
}

fn agrees(id: Option<&str>, value: &Value) -> bool {
    match (id, value) {
        (_, Value::String(text)) => id == Some(&**text).filter(|text| !text.is_empty()),
        (Some(id), Value::Number(_)) => id.parse::<Value>().is_ok_and(|read| read == *value),
        _ => id.is_none() && !value.is_number(),
    }
}

fn write_object(input: &mut Input<'_>, text: &mut String, depth: usize) {
    text.push('{');
    for member in 0..input.below(5) {
        if member > 0 {
            text.push_str(input.pick(&[",", ",", ",", ", ", " ,\r\n\t"]));
        }
        text.extend(["\"", input.pick(KEYS), "\"", input.pick(&[":", ":", " : "])]);
        write_value(input, text, depth);
    }
    text.push('}');
}

fn write_value(input: &mut Input<'_>, text: &mut String, depth: usize) {
    match input.below(8) {
        0 | 1 => text.push_str(input.pick(SCALARS)),
        2..=4 if depth > 0 => {
            let (open, close) = input.pick(&[("", ""), ("", ""), ("", ""), ("[0,", "]")]);
            text.push_str(open);
            write_object(input, text, depth - 1);
            text.push_str(close);
        }
        // Padding, which puts the edge of the searched end at any byte of the rest.
        5 => text.extend(["\"", &"x".repeat(NEAR / 2 + input.below(NEAR - 1)), "\""]),
        _ => text.extend(["\"", &input.text(STRING_WORDS, 3), "\""]),
    }
}

/// The colons outside strings.
fn members_written(document: &[u8]) -> usize {
    let (mut bytes, mut in_string, mut count) = (document.iter(), false, 0);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            b':' if !in_string => count += 1,
            _ => {}
        }
    }
    count
}

fn members_kept(value: &Value) -> usize {
    match value {
        Value::Object(object) => object.len() + object.values().map(members_kept).sum::<usize>(),
        Value::Array(list) => list.iter().map(members_kept).sum(),
        _ => 0,
    }
}
