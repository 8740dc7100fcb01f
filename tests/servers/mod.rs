//! Real servers on loopback, on free ports and in temporary folders. A missing one fails the test.
#![allow(dead_code, reason = "each of its users needs only a part")]

pub(crate) mod meter;
pub(crate) mod proxy;

use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    thread::sleep,
    time::{Duration, Instant},
};

use tempfile::TempDir;

pub(crate) const PASSWORD: &str = "hunter2";
const NOBODY: u32 = 65534;

/// Below the ports that the system hands to clients, so that none is taken while a server restarts.
pub(crate) fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let candidates = std::iter::repeat_with(|| {
        15_000 + (std::process::id() % 50 * 300 + NEXT.fetch_add(1, Ordering::Relaxed)) % 15_000
    });
    candidates
        .map(|port| port as u16)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

pub(crate) fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        sleep(Duration::from_millis(25));
    }
}

/// A process that can be signalled and started again, and is killed on drop.
pub(crate) struct Process {
    command: Command,
    child: Child,
    /// The signal that stops it and its children at once, with no clean shutdown.
    kill_by: &'static str,
}

impl Process {
    pub(crate) fn start(mut command: Command) -> Self {
        let child = command.stdout(Stdio::null()).spawn();
        let child = child.unwrap_or_else(|error| {
            panic!("cannot start {:?}, which this test needs: {error}", command.get_program())
        });
        Self { command, child, kill_by: "KILL" }
    }

    pub(crate) fn signal(&self, name: &str) {
        Command::new("sh")
            .arg("-c")
            .arg(format!("kill -{name} {}", self.child.id()))
            .status()
            .unwrap();
    }

    pub(crate) fn kill(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            self.signal("CONT");
            self.signal(self.kill_by);
            self.child.wait().unwrap();
        }
    }

    pub(crate) fn restart(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(crate) fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| {
        panic!("cannot run {:?}, which this test needs: {error}", command.get_program())
    });
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).trim().into()
}

/// Postgres and PgBouncer refuse to run as root.
fn unprivileged(program: impl AsRef<Path>, folder: &TempDir) -> Command {
    let mut command = Command::new(program.as_ref());
    if [0, NOBODY].contains(&folder.path().metadata().unwrap().uid()) {
        std::os::unix::fs::chown(folder, Some(NOBODY), Some(NOBODY)).unwrap();
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir(folder).stderr(Stdio::null());
    command
}

/// Debian keeps these programs off the path.
fn postgres_program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path().join("bin"));
    versions.filter(|bin| bin.join("initdb").exists()).max().unwrap_or_default().join(name)
}

pub(crate) struct Postgres {
    pub(crate) process: Process,
    pub(crate) port: u16,
    folder: TempDir,
}

impl Postgres {
    pub(crate) fn start(settings: &[&str]) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        fs::write(folder.path().join("password"), PASSWORD).unwrap();
        let mut init = unprivileged(postgres_program("initdb"), &folder);
        output(init.args(
            "-D data -U app -A md5 --pwfile password --no-sync --no-locale -E UTF8".split(' '),
        ));
        let mut command = unprivileged(postgres_program("postgres"), &folder);
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
        command.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let mut server = Self { process: Process::start(command), port, folder };
        server.process.kill_by = "QUIT";
        wait_for_postgres(port);
        server
    }

    pub(crate) fn url(&self) -> String {
        postgres_url(self.port)
    }

    /// Keeps the server until this process ends, for tests that share it, and gives its URL.
    pub(crate) fn until_exit(self) -> String {
        // Statics are never dropped, so a shell cleans up once its input closes.
        let script = r#"read line; kill -QUIT "$0"; sleep 1; rm -rf "$1""#;
        let mut watcher = Command::new("sh");
        watcher.args(["-c", script, &self.process.child.id().to_string()]).arg(self.folder.path());
        watcher.stdin(Stdio::piped()).stderr(Stdio::null());
        let url = self.url();
        std::mem::forget((Process::start(watcher), self));
        url
    }

    /// Puts a file in the data directory that only the server can read.
    pub(crate) fn add_file(&self, name: &str, contents: &[u8]) {
        let (path, owner) =
            (self.folder.path().join("data").join(name), self.folder.path().metadata().unwrap());
        fs::write(&path, contents).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        std::os::unix::fs::chown(path, Some(owner.uid()), Some(owner.gid())).unwrap();
    }

    /// As after a crash: it recovers from its log.
    pub(crate) fn restart(&mut self) {
        self.process.restart();
        wait_for_postgres(self.port);
    }

    /// PgBouncer in transaction mode, with fewer connections to the server than it has clients.
    pub(crate) fn behind_pgbouncer(&self) -> (Process, String) {
        let port = free_port();
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = md5\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 3\n\
             server_round_robin = 1\nserver_reset_query_always = 1\n",
            self.port
        );
        fs::write(self.folder.path().join("pgbouncer.ini"), settings).unwrap();
        fs::write(self.folder.path().join("users"), format!("\"app\" \"{PASSWORD}\"\n")).unwrap();
        let program = Some("/usr/sbin/pgbouncer")
            .filter(|path| Path::new(path).exists())
            .unwrap_or("pgbouncer");
        let mut command = unprivileged(program, &self.folder);
        command.arg("pgbouncer.ini");
        let process = Process::start(command);
        wait_for_postgres(port);
        (process, postgres_url(port))
    }
}

fn postgres_url(port: u16) -> String {
    format!("postgres://app:{PASSWORD}@127.0.0.1:{port}/postgres")
}

fn wait_for_postgres(port: u16) {
    let mut probe = Command::new(postgres_program("pg_isready"));
    probe.args(["-h", "127.0.0.1", "-U", "app", "-d", "postgres", "-p", &port.to_string()]);
    wait_until("Postgres accepts connections", || output(&mut probe).contains("accepting"));
}

pub(crate) struct Redis {
    pub(crate) process: Process,
    pub(crate) port: u16,
    folder: TempDir,
}

impl Redis {
    pub(crate) fn start(settings: &str) -> Self {
        Self::start_with(settings, &[])
    }

    pub(crate) fn sentinel_of(master: &Self) -> Self {
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} 1\nsentinel auth-pass main {PASSWORD}\n\
             sentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 5000",
            master.port
        );
        Self::start_with(&settings, &["--sentinel"])
    }

    /// Three masters, and replicas for them if `N` is six.
    pub(crate) fn cluster<const N: usize>() -> [Self; N] {
        let node = |()| {
            Self::start(&format!(
                "cluster-enabled yes\ncluster-node-timeout 3000\ncluster-port {}",
                free_port()
            ))
        };
        let nodes = [(); N].map(node);
        let addresses = nodes.each_ref().map(Self::address).join(" ");
        nodes[0].cli(&format!(
            "--cluster create {addresses} --cluster-replicas {} --cluster-yes",
            N / 3 - 1
        ));
        for node in &nodes {
            wait_until("the cluster has formed", || {
                node.cli("cluster info").contains("cluster_state:ok")
            });
        }
        nodes
    }

    pub(crate) fn start_with(settings: &str, arguments: &[&str]) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        let common = format!("bind 127.0.0.1\nport {port}\nrequirepass {PASSWORD}");
        let data = if arguments.is_empty() {
            format!("save \"\"\nmasterauth {PASSWORD}\nrepl-diskless-sync-delay 0")
        } else {
            String::new()
        };
        fs::write(folder.path().join("redis.conf"), format!("{common}\n{data}\n{settings}\n"))
            .unwrap();
        let mut command = Command::new("redis-server");
        command.current_dir(&folder).arg("./redis.conf").args(arguments);
        let server = Self { process: Process::start(command), port, folder };
        server.wait();
        server
    }

    pub(crate) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(crate) fn url(&self) -> String {
        format!("redis://:{PASSWORD}@{}", self.address())
    }

    pub(crate) fn cli(&self, arguments: &str) -> String {
        let mut command = Command::new("redis-cli");
        output(
            command
                .env("REDISCLI_AUTH", PASSWORD)
                .args(["-p", &self.port.to_string()])
                .args(arguments.split(' ')),
        )
    }

    /// With whatever it had made durable, which by default is nothing.
    pub(crate) fn restart(&mut self) {
        self.process.restart();
        self.wait();
    }

    fn wait(&self) {
        wait_until("Redis answers", || self.cli("ping") == "PONG");
    }
}
