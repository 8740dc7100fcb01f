//! Reads a JSON object of which only some fields are signed.
//!
//! Parsers differ on which of two equal keys they keep, and some ignore case. An unsigned twin of a signed
//! field could then be the one that a handler reads, so an object with such twins is not read at all.

use std::{borrow::Cow, fmt, marker::PhantomData};

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// The most fields of an object, and elements of a list. They bound the memory that an unverified body takes.
const MAX_FIELDS: usize = 1024;
const MAX_ELEMENTS: usize = 10_000;
const USUAL_FIELDS: usize = 12;

/// The fields of one object. Their values are parsed only when they are asked for.
pub(crate) struct Object<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

/// A value that is not of the kind that was asked for.
#[derive(Debug)]
pub(crate) struct Malformed;

impl<'a> Object<'a> {
    /// The object that is the whole of `document`.
    pub(crate) fn parse(document: &'a [u8]) -> Result<Self, Malformed> {
        serde_json::from_slice(document).map_err(|_| Malformed)
    }

    /// The JSON of a field, unless it is absent or null. A field whose name differs only in case is an error.
    pub(crate) fn raw(&self, name: &str) -> Result<Option<&'a str>, Malformed> {
        match self.0.iter().find(|(key, _)| key == name) {
            None if self.0.iter().any(|(key, _)| folded(key).eq(folded(name))) => Err(Malformed),
            found => Ok(found.map(|(_, value)| value.get()).filter(|json| *json != "null")),
        }
    }

    /// A string, or a number or a boolean as it is written.
    pub(crate) fn text(&self, name: &str) -> Result<Option<Cow<'a, str>>, Malformed> {
        let text = |json: &'a str| match json.as_bytes()[0] {
            b'"' if !json.contains('\\') => Ok(json[1..json.len() - 1].into()),
            b'"' => Self::parsed(json).map(|Text(text)| text),
            b'{' | b'[' => Err(Malformed),
            _ => Ok(json.into()),
        };
        self.raw(name)?.map(text).transpose()
    }

    /// As [`text`](Self::text), for a field that must be there.
    pub(crate) fn required(&self, name: &str) -> Result<Cow<'a, str>, Malformed> {
        self.text(name)?.ok_or(Malformed)
    }

    /// An object, which has no fields if it is absent.
    pub(crate) fn object(&self, name: &str) -> Result<Self, Malformed> {
        self.raw(name)?.map_or(Ok(Self(Vec::new())), Self::parsed)
    }

    /// The elements of a list that has some.
    pub(crate) fn list(&self, name: &str) -> Result<Vec<&'a str>, Malformed> {
        let List(elements) = Self::parsed(self.raw(name)?.ok_or(Malformed)?)?;
        if elements.is_empty() { Err(Malformed) } else { Ok(elements) }
    }

    fn parsed<T: Deserialize<'a>>(json: &'a str) -> Result<T, Malformed> {
        serde_json::from_str(json).map_err(|_| Malformed)
    }
}

/// A key as a parser that ignores case sees it. Go's also takes the long s for an s.
fn folded(key: &str) -> impl Iterator<Item = char> {
    key.chars().map(|character| match character {
        'ſ' => 's',
        '\u{212a}' => 'k',
        other => other.to_ascii_lowercase(),
    })
}

struct Text<'a>(Cow<'a, str>);
struct List<'a>(Vec<&'a str>);
struct Reader<T>(PhantomData<T>);

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_map(Reader::<Self>(PhantomData))
    }
}

impl<'a> Visitor<'a> for Reader<Object<'a>> {
    type Value = Object<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut object: A) -> Result<Object<'a>, A::Error> {
        let mut fields = Vec::<(Cow<'a, str>, _)>::with_capacity(USUAL_FIELDS);
        while let Some((Text(key), value)) = object.next_entry()? {
            if fields.len() == MAX_FIELDS {
                return Err(A::Error::custom("too many fields"));
            }
            fields.push((key, value));
        }
        fields.sort_unstable_by(|(a, _), (b, _)| folded(a).cmp(folded(b)));
        match fields.windows(2).any(|pair| folded(&pair[0].0).eq(folded(&pair[1].0))) {
            true => Err(A::Error::custom("a repeated field")),
            false => Ok(Object(fields)),
        }
    }
}

impl<'a> Deserialize<'a> for List<'a> {
    fn deserialize<D: Deserializer<'a>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_seq(Reader::<Self>(PhantomData))
    }
}

impl<'a> Visitor<'a> for Reader<List<'a>> {
    type Value = List<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut list: A) -> Result<List<'a>, A::Error> {
        let mut elements = Vec::new();
        while let Some(element) = list.next_element::<&RawValue>()? {
            if elements.len() == MAX_ELEMENTS {
                return Err(A::Error::custom("too many elements"));
            }
            elements.push(element.get());
        }
        Ok(List(elements))
    }
}

impl<'a> Deserialize<'a> for Text<'a> {
    fn deserialize<D: Deserializer<'a>>(reader: D) -> Result<Self, D::Error> {
        reader.deserialize_str(Reader::<Self>(PhantomData))
    }
}

impl<'a> Visitor<'a> for Reader<Text<'a>> {
    type Value = Text<'a>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_borrowed_str<E: Error>(self, text: &'a str) -> Result<Text<'a>, E> {
        Ok(Text(text.into()))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Text<'a>, E> {
        Ok(Text(text.to_owned().into()))
    }
}
