use std::{fs, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::Request;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Ran, Runs, command, file};

/// One of the signed requests in `tests/vectors`.
pub(crate) struct Vector(pub(crate) Value);

pub(crate) fn vectors(sender: &str) -> Vec<Vector> {
    let path = format!("{}/tests/vectors/{sender}.jsonl", env!("CARGO_MANIFEST_DIR"));
    let lines = fs::read_to_string(path).unwrap();
    lines.lines().map(|line| Vector(serde_json::from_str(line).unwrap())).collect()
}

pub(crate) fn vector(sender: &str, name: &str) -> Vector {
    vectors(sender).into_iter().find(|vector| vector.0["name"] == name).unwrap()
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl Vector {
    pub(crate) fn without(mut self, field: &str) -> Self {
        self.0.as_object_mut().unwrap().remove(field).unwrap();
        self
    }

    fn list(&self, field: &str) -> impl Iterator<Item = &Value> {
        self.0[field].as_array().into_iter().flatten()
    }

    /// Adds the flags that set up the receiver, which fetches nothing. The files must outlive its start.
    pub(crate) fn set_up(&self, command: &mut Command) -> Vec<NamedTempFile> {
        let entries = |field: &str| self.0[field].as_object().into_iter().flatten();
        let mut files = Vec::new();
        let mut path_of = |content| {
            files.push(file(text(content)));
            files.last().unwrap().path().to_owned()
        };
        command.arg("--offline");
        for secret in self.list("secrets") {
            command.args(["--secret", &text(secret)]);
        }
        for (name, values) in entries("settings") {
            for value in values.as_array().map_or(std::slice::from_ref(values), |list| list) {
                command.args(["--setting", &format!("{name}={}", text(value))]);
            }
        }
        for (url, document) in entries("documents") {
            command.args(["--document", url]).arg(path_of(document));
        }
        for root in self.list("roots") {
            command.arg("--root").arg(path_of(root));
        }
        files
    }

    /// Runs `verify` on it, with these further arguments.
    pub(crate) fn verify(&self, arguments: &str) -> Ran {
        let mut verify = command(&format!("verify --body - --now {} {arguments}", self.0["now"]));
        verify.args(["--method", &text(&self.0["method"]), "--url", &text(&self.0["url"])]);
        for header in self.list("headers") {
            verify.args(["-H", &format!("{}: {}", text(&header[0]), text(&header[1]))]);
        }
        let _files = self.set_up(&mut verify);
        verify.input(self.body()).run()
    }

    /// Checks that `verify` gives its verdict and its id.
    pub(crate) fn check(&self, arguments: &str) {
        let ran = self.verify(&format!("--json {arguments}"));
        let (passes, case) = (self.0["expect"] == "accept", format!("{}: {ran:?}", self.0["name"]));
        assert_eq!(ran.code, Some(i32::from(!passes)), "{arguments}, {case}");
        let told = ran.json();
        assert_eq!((&told["verified"], &told["id"]), (&passes.into(), &self.0["id"]), "{case}");
        assert_eq!(told["reason"].is_null(), passes, "{case}");
    }

    pub(crate) fn request(&self) -> Request<tower_webhook::RequestBody> {
        let request =
            Request::builder().method(&*text(&self.0["method"])).uri(text(&self.0["url"]));
        let headers = self.list("headers");
        let request =
            headers.fold(request, |it, header| it.header(text(&header[0]), text(&header[1])));
        request.body(Bytes::from(self.body()).into()).unwrap()
    }

    fn body(&self) -> Vec<u8> {
        STANDARD.decode(text(&self.0["body_base64"])).unwrap()
    }
}
