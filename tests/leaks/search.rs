//! Finds a secret, or a good part of one, in any usual encoding.

use std::collections::BTreeSet;

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD, URL_SAFE_NO_PAD},
};

/// Long enough not to occur by chance. Any 31 bytes of a secret hold such a piece.
const PIECE: usize = 16;

pub(crate) struct Search {
    by_first_byte: Vec<BTreeSet<Vec<u8>>>,
}

impl Search {
    pub(crate) fn new<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Self {
        let mut by_first_byte = vec![BTreeSet::new(); 256];
        for reading in secrets.into_iter().flat_map(readings) {
            let pieces = reading.chunks_exact(PIECE).chain(reading.rchunks(PIECE).next());
            for needle in pieces.flat_map(encodings).map(|form| normalised(&form)) {
                by_first_byte[usize::from(needle[0])].insert(needle);
            }
        }
        Self { by_first_byte }
    }

    /// The text around the first find.
    pub(crate) fn find(&self, haystack: &[u8]) -> Option<String> {
        let text = normalised(haystack);
        let at = (0..text.len()).find(|&at| {
            let needles = &self.by_first_byte[usize::from(text[at])];
            needles.iter().any(|needle| text[at..].starts_with(needle))
        })?;
        Some(text[at.saturating_sub(200)..text.len().min(at + 100)].escape_ascii().to_string())
    }
}

/// The text without its prefix, and the bytes that it decodes to.
fn readings(secret: &str) -> impl Iterator<Item = Vec<u8>> {
    let text = secret.split_once('_').map_or(secret, |(_, rest)| rest);
    [Some(text.into()), STANDARD.decode(text).ok(), const_hex::decode(text).ok()]
        .into_iter()
        .flatten()
}

fn encodings(piece: &[u8]) -> Vec<Vec<u8>> {
    let lists = [format!("{piece:?}"), format!("{piece:x?}"), format!("{piece:02x?}")];
    let mut texts = Vec::from(lists.map(|list| list.trim_matches(['[', ']']).to_owned()));
    texts.extend([const_hex::encode(piece), piece.escape_ascii().to_string()]);
    texts.push(form_urlencoded::byte_serialize(piece).collect());
    // Inside longer base64, a piece may start at any of three offsets.
    for offset in 0..3 {
        let whole_groups = &piece[offset..][..(piece.len() - offset) / 3 * 3];
        if whole_groups.len() >= 6 {
            texts.extend([STANDARD_NO_PAD, URL_SAFE_NO_PAD].map(|code| code.encode(whole_groups)));
        }
    }
    texts.into_iter().map(String::into_bytes).chain([piece.into()]).collect()
}

/// So that neither case nor the layout of `{:#?}` hides anything.
fn normalised(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().filter(|byte| !byte.is_ascii_whitespace()).map(u8::to_ascii_lowercase).collect()
}

#[test]
fn a_canary_is_found_in_each_encoding() {
    let key = Vec::from_iter((0..32u8).map(|number| number.wrapping_mul(73) ^ 0xa5));
    let text = format!("whsec_{}", STANDARD.encode(&key));
    let search = Search::new([&*text]);
    for bytes in [&key, text.as_bytes()] {
        let planted = [
            format!("{bytes:?}"),
            format!("{bytes:#?}"),
            format!("{bytes:02X?}"),
            format!("{:?}", bytes::Bytes::copy_from_slice(bytes)),
            const_hex::encode_upper(bytes),
            STANDARD.encode(bytes),
            STANDARD.encode([b":", bytes].concat()),
            URL_SAFE_NO_PAD.encode([b"a:", bytes].concat()),
        ];
        for canary in planted.iter().map(String::as_bytes).chain([bytes, &bytes[..24]]) {
            let haystack = [b"before ", canary, b" after"].concat();
            assert!(search.find(&haystack).is_some(), "{}", canary.escape_ascii());
        }
    }
    assert_eq!(search.find(b"whsec_ and nothing more"), None);
}
