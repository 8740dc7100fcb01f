//! Decides which headers and query parameters are credentials, which the inbox does not store.

use http::{HeaderName, HeaderValue};

use crate::scheme::{CompiledScheme, Role};

/// A name that has one of these words, or its plural, is a credential's.
const CREDENTIAL_WORDS: [&str; 14] = [
    "auth",
    "authentication",
    "authorization",
    "bearer",
    "cookie",
    "credential",
    "jwt",
    "oauth",
    "oidc",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "token",
];

/// `key` means a credential only alone, or in a name that also has one of these words. Routing,
/// partition and idempotency keys are data.
const KEY_QUALIFIERS: [&str; 5] = ["access", "api", "private", "secret", "subscription"];

/// Words that are often written together with a credential's word, as in `accesstoken`.
const JOINED_PREFIXES: [&str; 14] = [
    "access", "api", "app", "auth", "basic", "bearer", "client", "csrf", "id", "oauth", "refresh",
    "session", "webhook", "xsrf",
];

/// Proxies repeat the URL, with its query, in headers whose names start like this.
const COPIES_OF_THE_URL: [&str; 4] =
    ["referer", "x-envoy-original-path", "x-forwarded-uri", "x-original-ur"];

/// One endpoint's rule for what is not stored.
#[derive(Debug, Default)]
pub(crate) struct Redaction {
    /// Names that the user wants stored, whatever they look like.
    pub(crate) kept: Vec<String>,
}

impl Redaction {
    pub(super) fn drops_header(
        &self,
        compiled: &CompiledScheme,
        name: &HeaderName,
        value: &HeaderValue,
    ) -> bool {
        match compiled.header_sets().find_map(|headers| headers.role_of(name)) {
            // A header that would pass with any body, as the endpoint's own secret does, is never stored.
            Some(role) => role == Role::Signature && compiled.scheme.hides_signature(),
            None if self.keeps(name.as_str()) || name == "idempotency-key" => false,
            None => {
                value.is_sensitive()
                    || names_a_credential(name.as_str())
                    || COPIES_OF_THE_URL.iter().any(|start| name.as_str().starts_with(start))
            }
        }
    }

    pub(super) fn drops_parameter(&self, name: &str) -> bool {
        !self.keeps(name) && names_a_credential(name)
    }

    fn keeps(&self, name: &str) -> bool {
        self.kept.iter().any(|kept| kept.eq_ignore_ascii_case(name))
    }
}

fn names_a_credential(name: &str) -> bool {
    let is_among = |list: &[&str], word: &[u8]| {
        list.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
    };
    // Whether the word is one of `ends`, alone or joined to one of `starts`.
    let ends_in = |word: &[u8], starts: &[&str], ends: &[&str]| {
        let word = word.strip_suffix(b"s").or(word.strip_suffix(b"S")).unwrap_or(word);
        ends.iter().any(|end| {
            word.len().checked_sub(end.len()).map(|at| word.split_at(at)).is_some_and(
                |(start, rest)| {
                    rest.eq_ignore_ascii_case(end.as_bytes())
                        && (start.is_empty() || is_among(starts, start))
                },
            )
        })
    };
    let is_bare_key = |word: &[u8]| ends_in(word, &[], &["key"]);
    words(name).any(|word| {
        ends_in(word, &JOINED_PREFIXES, &CREDENTIAL_WORDS)
            || (ends_in(word, &KEY_QUALIFIERS, &["key"])
                && (!is_bare_key(word)
                    || words(name).all(|other| is_bare_key(other) || is_among(&["x"], other))
                    || words(name).any(|other| is_among(&KEY_QUALIFIERS, other))))
    })
}

/// The words of a name in kebab, snake, dotted, bracketed or camel case.
fn words(name: &str) -> impl Iterator<Item = &[u8]> {
    let pieces = name.as_bytes().split(|byte| !byte.is_ascii_alphabetic());
    let humps = pieces.flat_map(|piece| {
        piece.chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase()))
    });
    // In `JWTToken`, the last capital starts a word. The whole counts too, for `APIkey` and `JWTs`.
    humps.flat_map(|hump| {
        let capitals = hump.iter().take_while(|byte| byte.is_ascii_uppercase()).count();
        let parts = (2..hump.len()).contains(&capitals).then(|| hump.split_at(capitals - 1));
        [hump].into_iter().chain(parts.into_iter().flat_map(<[_; 2]>::from))
    })
}
