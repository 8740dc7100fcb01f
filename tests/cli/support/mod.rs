//! Runs the command, and stands in for what it talks to.

mod listener;
mod outbox;
mod store;
mod target;
mod vector;

use std::{
    io::{Seek, Write},
    process::Command,
};

use http::Request;
use serde_json::Value;
use tempfile::NamedTempFile;
use tower_webhook::RequestBody;

pub(crate) use self::{listener::*, outbox::*, store::*, target::*, vector::*};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_tower-webhook");
pub(crate) const SECRET: &str = "whsec_dGhlIHNlY3JldCBvZiB0aGUgY29tbWFuZCdzIHRlc3Rz";

/// The command with these space-separated arguments, and [`SECRET`] in its environment.
pub(crate) fn command(arguments: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(arguments.split_whitespace()).env("WEBHOOK_SECRET", SECRET);
    for name in ["WEBHOOK_STORE", "WEBHOOK_OUTBOX_KEY", "WEBHOOK_OUTBOX_OTHER_KEYS"] {
        command.env_remove(name);
    }
    command
}

pub(crate) fn file(bytes: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file.rewind().unwrap();
    file
}

pub(crate) trait Runs {
    fn run(&mut self) -> Ran;
    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self;
    /// Gives `verify` this request's headers and body.
    fn request(&mut self, request: &Request<RequestBody>) -> &mut Self;
}

impl Runs for Command {
    fn run(&mut self) -> Ran {
        let output = self.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran::new(output.status.code(), text(output.stdout), text(output.stderr))
    }

    fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.stdin(file(bytes).into_file())
    }

    fn request(&mut self, request: &Request<RequestBody>) -> &mut Self {
        for (name, value) in request.headers() {
            self.arg("-H").arg(format!("{name}: {}", str::from_utf8(value.as_bytes()).unwrap()));
        }
        self.args(["--body", "-"]).input(request.body().clone().into_bytes())
    }
}

#[derive(Debug)]
pub(crate) struct Ran {
    code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Ran {
    /// Checks, for every run of every test, that the output has no raw control character or secret.
    fn new(code: Option<i32>, stdout: String, stderr: String) -> Self {
        for text in [&stdout, &stderr] {
            let is_raw = |character: char| character.is_control() && character != '\n';
            assert!(!text.contains(is_raw) && !text.contains('\u{202e}'), "{text:?}");
            assert!(!text.contains(&SECRET[8..24]) && !text.contains("hunter2"), "{text}");
        }
        Self { code, stdout, stderr }
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(self.stdout.contains(text), "no {text:?} in {self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn notes(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in {self:?}");
        self
    }

    #[track_caller]
    pub(crate) fn wrong_call(self, cause: &str) {
        assert!(self.stderr.contains(cause) && self.stdout.is_empty(), "no {cause:?} in {self:?}");
        self.exits(2);
    }

    pub(crate) fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}
