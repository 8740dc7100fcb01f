use std::{
    io::{BufRead, BufReader, Read, Write, read_to_string},
    net::TcpStream,
    process::{Child, ChildStderr, Command, Stdio},
};

use http::Request;
use tempfile::NamedTempFile;
use tower_webhook::{RequestBody, scheme::Scheme, testing::Delivery};

use super::{Ran, SECRET, command};
use crate::servers::wait_until;

/// A running `listen`, which is killed on drop.
pub(crate) struct Listener {
    child: Child,
    stdout: NamedTempFile,
    stderr: BufReader<ChildStderr>,
    pub(crate) address: String,
}

pub(crate) fn listen(arguments: &str) -> Listener {
    Listener::start(&mut command(&format!("listen {arguments}")))
}

pub(crate) fn event(scheme: Scheme) -> Delivery {
    Delivery::new(scheme).secret(SECRET)
}

impl Listener {
    pub(crate) fn start(command: &mut Command) -> Self {
        let stdout = NamedTempFile::new().unwrap();
        command.args(["--addr", "127.0.0.1:0"]).stdout(stdout.reopen().unwrap());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut line = String::new();
        stderr.read_line(&mut line).unwrap();
        let address = line.split_once("listening on http://").expect(&line).1.trim().into();
        Self { child, stdout, stderr, address }
    }

    pub(crate) fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Writes the request byte for byte, and leaves its answer to be read.
    pub(crate) fn begin(&self, request: Request<RequestBody>) -> Pending {
        let (head, body) = request.map(RequestBody::into_bytes).into_parts();
        let (method, target, len) = (head.method, head.uri.path_and_query().unwrap(), body.len());
        let mut bytes = format!(
            "{method} {target} HTTP/1.1\r\nhost: front\r\nconnection: close\r\ncontent-length: {len}\r\n"
        )
        .into_bytes();
        for (name, value) in &head.headers {
            bytes.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\r\n"].concat());
        }
        let mut stream = TcpStream::connect(&self.address).unwrap();
        stream.write_all(&[&bytes, &b"\r\n"[..], &body].concat()).unwrap();
        Pending(stream)
    }

    pub(crate) fn status(&self, delivery: &Delivery) -> u16 {
        self.begin(delivery.signed().unwrap()).status()
    }

    pub(crate) fn printed(&self) -> String {
        std::fs::read_to_string(&self.stdout).unwrap()
    }

    /// Sends SIGTERM, and waits until no new connection is taken.
    pub(crate) fn terminate(&self) {
        let kill = format!("kill -TERM {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        wait_until("the port is closed", || TcpStream::connect(&self.address).is_err());
    }

    pub(crate) fn wait(mut self) -> Ran {
        wait_until("listen has ended", || self.child.try_wait().unwrap().is_some());
        let code = self.child.wait().unwrap().code();
        Ran::new(code, self.printed(), read_to_string(&mut self.stderr).unwrap())
    }

    pub(crate) fn stop(self) -> Ran {
        self.terminate();
        self.wait().exits(0)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub(crate) struct Pending(TcpStream);

impl Pending {
    /// The whole response, with its status line and headers.
    pub(crate) fn text(mut self) -> String {
        let mut text = String::new();
        self.0.read_to_string(&mut text).unwrap();
        text
    }

    pub(crate) fn status(self) -> u16 {
        self.text().split(' ').nth(1).expect("no status line").parse().unwrap()
    }
}
