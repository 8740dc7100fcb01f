//! Gives text from a file the `'static` lifetime that [`Part`](crate::scheme::Part) and
//! [`Reply`](crate::scheme::Reply) need. Each distinct text is leaked once, so rereading a file costs nothing.

use std::{collections::BTreeSet, sync::Mutex};

use serde::Deserialize;

use crate::util::sync::lock;

/// Bounds on what is never freed. These texts are delimiters and the names of fields, of which few exist.
const MAX_TEXTS: usize = 4096;
const MAX_LEN: usize = 1024;

static TEXTS: Mutex<Texts> = Mutex::new(Texts(BTreeSet::new()));

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Interned(pub(super) Forever);

/// An alias, because serde's derive would borrow a field that is spelled `&str` from its input.
type Forever = &'static str;

struct Texts(BTreeSet<&'static str>);

impl TryFrom<String> for Interned {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        lock(&TEXTS).intern(text).map(Self)
    }
}

impl Texts {
    fn intern(&mut self, text: String) -> Result<&'static str, String> {
        if let Some(known) = self.0.get(text.as_str()) {
            return Ok(known);
        }
        if text.len() > MAX_LEN {
            return Err(format!("a scheme's fixed text may have {MAX_LEN} bytes at most"));
        }
        if self.0.len() == MAX_TEXTS {
            return Err(format!("this process has read {MAX_TEXTS} different fixed texts already"));
        }
        let text = Box::leak(text.into_boxed_str());
        self.0.insert(text);
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_leaked_once_and_all_of_them_are_bounded() {
        let mut texts = Texts(BTreeSet::new());
        assert!(texts.intern("x".repeat(MAX_LEN + 1)).is_err());
        let first = texts.intern("0".into()).unwrap();
        (1..MAX_TEXTS).for_each(|number| drop(texts.intern(number.to_string())));
        assert!(texts.intern("one more".into()).is_err());
        assert!(std::ptr::eq(first, texts.intern("0".into()).unwrap()));
    }
}
