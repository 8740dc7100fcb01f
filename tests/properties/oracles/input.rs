//! Turns a fuzzer's bytes into choices. Once they run out, every choice is the first.

use std::hash::{DefaultHasher, Hasher};

pub(super) struct Input<'a> {
    whole: &'a [u8],
    unread: &'a [u8],
}

impl<'a> Input<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self { whole: bytes, unread: bytes }
    }

    pub(super) fn byte(&mut self) -> u8 {
        self.unread.split_off_first().copied().unwrap_or_default()
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        let width = bound.ilog(256) + 1;
        (0..width).fold(0, |number, _| number << 8 | usize::from(self.byte())) % bound
    }

    pub(super) fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    /// For slow cases. It rests on every byte, so a fuzzer cannot learn to choose them.
    pub(super) fn rarely(&self) -> bool {
        let mut hasher = DefaultHasher::new();
        hasher.write(self.whole);
        hasher.finish().is_multiple_of(64)
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Up to `most` pieces: mostly `words`, and now and then any byte.
    pub(super) fn bytes(&mut self, words: &[&str], most: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        for _ in 0..self.below(most + 1) {
            match words.get(self.below(words.len() + words.len().div_ceil(8))) {
                Some(word) => bytes.extend(word.bytes()),
                None => bytes.push(self.byte()),
            }
        }
        bytes
    }

    pub(super) fn text(&mut self, words: &[&str], most: usize) -> String {
        String::from_utf8_lossy(&self.bytes(words, most)).into()
    }

    /// Flips a bit, cuts off the end, or puts `words` in the place of a few bytes.
    pub(super) fn edit(&mut self, bytes: &mut Vec<u8>, words: &[&str]) {
        let at = if self.one_in(4) { bytes.len() } else { self.below(bytes.len() + 1) };
        match self.below(6) {
            0 | 1 if at < bytes.len() => bytes[at] ^= 1 << self.below(8),
            2 => bytes.truncate(at),
            _ => {
                let end = bytes.len().min(at + self.below(3));
                bytes.splice(at..end, self.bytes(words, 3));
            }
        }
    }
}
