use std::{
    fs,
    process::{Child, Command},
};

use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Ran, Runs, Store, Target, command};
use crate::servers::wait_until;

pub(crate) const KEY: &str = "whsec_Sm4tUTl4UjJ2TDdrUDR6VzhtQjNuWTZjRjFoRDVzR3Q=";
/// What lets the outbox reach a [`Target`].
pub(crate) const LOOPBACK: &str = "--allow-http --allow-network 127.0.0.1/32";

pub(crate) struct Added {
    pub(crate) id: String,
    pub(crate) secret: String,
}

/// A running `outbox run`, which is killed on drop.
pub(crate) struct Runner {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Store {
    /// An `outbox` command, with no key in its environment.
    pub(crate) fn keyless(&self, arguments: &str) -> Command {
        command(&format!("outbox {arguments} --store {}", self.0))
    }

    pub(crate) fn keyed(&self, arguments: &str) -> Command {
        let mut command = self.keyless(arguments);
        command.env("WEBHOOK_OUTBOX_KEY", KEY);
        command
    }

    pub(crate) fn outbox(&self, arguments: &str) -> Ran {
        self.keyless(arguments).run()
    }

    pub(crate) fn add(&self, target: &Target, arguments: &str) -> Added {
        let add = format!("add {} {LOOPBACK} --json {arguments}", target.url);
        let added = self.keyed(&add).run().exits(0).json();
        let [id, secret] = ["id", "secret"].map(|field| added[field].as_str().unwrap().to_owned());
        Added { id, secret }
    }

    pub(crate) fn publish(&self, arguments: &str, body: impl AsRef<[u8]>) -> Ran {
        self.keyless(&format!("publish --body - {arguments}")).input(body).run()
    }

    /// Delivers what can be sent now.
    pub(crate) fn deliver(&self, arguments: &str) -> Ran {
        self.keyed(&format!("run --until-idle {LOOPBACK} {arguments}")).run().exits(0)
    }

    pub(crate) fn runner(&self, arguments: &str) -> Runner {
        Runner::start(&mut self.keyed(&format!("run --poll-interval 50ms {LOOPBACK} {arguments}")))
    }

    pub(crate) fn deliveries(&self, filters: &str) -> Vec<Value> {
        self.outbox(&format!("list --json {filters}")).exits(0).json_lines()
    }

    /// The key of the one delivery of this message.
    pub(crate) fn key_of(&self, id: &str) -> String {
        let [delivery] = &self.deliveries(&format!("--id {id}"))[..] else { panic!("{id}") };
        delivery["key"].as_str().unwrap().into()
    }

    pub(crate) fn wait_for_deliveries(&self, state: &str, deliveries: usize) {
        wait_until(state, || self.outbox("count --json").json()[state] == deliveries);
    }
}

impl Runner {
    pub(crate) fn start(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        let runner = Self { child: command.spawn().unwrap(), stdout, stderr };
        runner.wait_for("tower-webhook: delivering");
        runner
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    fn printed(&self) -> [String; 2] {
        [&self.stdout, &self.stderr].map(|file| fs::read_to_string(file).unwrap())
    }

    pub(crate) fn wait_for(&self, text: &str) {
        wait_until(text, || self.printed().concat().contains(text));
    }

    pub(crate) fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub(crate) fn wait(mut self) -> Ran {
        wait_until("the run has ended", || self.child.try_wait().unwrap().is_some());
        let [stdout, stderr] = self.printed();
        Ran::new(self.child.wait().unwrap().code(), stdout, stderr)
    }

    pub(crate) fn stop(self) -> Ran {
        self.signal("TERM");
        self.wait().exits(0)
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
