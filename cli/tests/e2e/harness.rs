//! Starts the real binary, and talks to it as a user would.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;
use ureq::http::{HeaderMap, Response};

/// The token of every server from [`warpwatch`].
pub const TOKEN: &str = "test-token";

/// The binary with [`TOKEN`], and none of the user's own settings.
pub fn warpwatch(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_warpwatch"));
    for (name, _) in std::env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"WARPWATCH_") {
            command.env_remove(name);
        }
    }
    command.args(arguments).env("WARPWATCH_TOKEN", TOKEN).stdin(Stdio::null());
    // Tests reach only what they have started, whatever proxy the user has.
    command.env("NO_PROXY", "127.0.0.1");
    command
}

/// `warpwatch server` on a free port.
pub fn server_in(data_dir: &Path) -> Command {
    let mut command = warpwatch(&["server", "--listen", "127.0.0.1:0", "--data-dir"]);
    command.arg(data_dir);
    command
}

/// A temporary folder that, like root's home, only its owner can enter.
pub fn private_folder() -> TempDir {
    tempfile::Builder::new().permissions(Permissions::from_mode(0o700)).tempdir().unwrap()
}

/// Runs a command that must succeed, and gives its standard output.
pub fn succeeds(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

/// Runs a command that must exit with `status` and print one line, which holds all of `words`.
pub fn fails(command: &mut Command, status: i32, words: &[&str]) -> String {
    let output = command.output().unwrap();
    let line = String::from_utf8(output.stderr).unwrap();
    assert_eq!(
        (output.status.code(), line.lines().count()),
        (Some(status), 1),
        "{command:?}: {line}"
    );
    assert!(
        output.stdout.is_empty() && words.iter().all(|word| line.contains(word)),
        "{command:?}: {line}"
    );
    line
}

/// Polls until there is a value. The limit only turns a hang into a failure.
pub fn eventually<T>(what: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_mins(2);
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Signals a process that a test started.
pub fn signal(pid: u32, signal: Signal) {
    kill(Pid::from_raw(pid.try_into().unwrap()), signal).unwrap();
}

/// An HTTP client that treats no status as an error.
pub fn http() -> ureq::Agent {
    ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent()
}

/// An HTTP response, read to its end.
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn new(response: Result<Response<ureq::Body>, ureq::Error>) -> Self {
        let (head, mut body) = response.unwrap().into_parts();
        Self {
            status: head.status.as_u16(),
            headers: head.headers,
            body: body.with_config().read_to_vec().unwrap(),
        }
    }

    /// The body of a reply that must be a success.
    #[track_caller]
    pub fn text(self) -> String {
        let text = String::from_utf8(self.body).unwrap();
        assert_eq!(self.status, 200, "{text}");
        text
    }

    /// The same, as JSON.
    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.text()).unwrap()
    }

    /// Checks that the reply is a problem with this status, whose detail holds `words`.
    #[track_caller]
    pub fn assert_problem(self, status: u16, words: &str) {
        let text = String::from_utf8_lossy(&self.body);
        assert_eq!(self.status, status, "{text}");
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem: Value = serde_json::from_str(&text).unwrap();
        assert!(problem["detail"].as_str().unwrap().contains(words), "{text}");
    }
}

/// A process that serves the API. It is killed when dropped.
pub struct Server {
    /// Such as `http://127.0.0.1:4567`.
    pub url: String,
    /// The one in the printed link, or else [`TOKEN`].
    pub token: String,
    child: Child,
    folder: Option<TempDir>,
}

impl Server {
    /// A server with an embedded database in a folder of its own.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// The same, with more arguments.
    pub fn start_with(arguments: &[&str]) -> Self {
        let folder = private_folder();
        let mut server = Self::spawn(server_in(folder.path()).args(arguments));
        server.folder = Some(folder);
        server
    }

    /// Runs a command, and waits until it prints a link on standard output.
    pub fn spawn(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::piped()).spawn().unwrap();
        let mut server = Self { url: String::new(), token: TOKEN.into(), child, folder: None };
        let lines = BufReader::new(server.child.stdout.as_mut().unwrap()).lines();
        let link = (lines.map(Result::unwrap))
            .find_map(|line| {
                Some(line.split_once("http://")?.1.split_whitespace().next()?.to_owned())
            })
            .expect("the server ended before it was ready");
        server.url = format!("http://{}", link.split('/').next().unwrap());
        if let Some((_, token)) = link.split_once("token=") {
            token.clone_into(&mut server.token);
        }
        server
    }

    /// The data folder of a server from [`Self::start`].
    pub fn data_dir(&self) -> PathBuf {
        self.folder.as_ref().unwrap().path().to_owned()
    }

    /// The URL of its embedded ClickHouse, with the password.
    pub fn clickhouse_url(&self) -> String {
        fs::read_to_string(self.data_dir().join("clickhouse-url")).unwrap().trim().to_owned()
    }

    /// Runs a statement on its embedded ClickHouse.
    pub fn sql(&self, statement: &str) -> String {
        let url = self.clickhouse_url();
        let (server, database) = url.rsplit_once('/').unwrap();
        Reply::new(http().post(format!("{server}/?database={database}")).send(statement)).text()
    }

    /// The id of its only child, which is the embedded ClickHouse.
    pub fn engine_pid(&self) -> u32 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let children: String = threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        children.trim().parse().unwrap()
    }

    /// Sends a signal, and does not wait.
    pub fn signal(&self, which: Signal) {
        signal(self.child.id(), which);
    }

    /// Sends a signal, and waits for the server to end.
    pub fn stop(&mut self, which: Signal) -> ExitStatus {
        self.signal(which);
        self.child.wait().unwrap()
    }

    /// An authorised GET.
    pub fn get(&self, path: &str, parameters: &[(&str, &str)]) -> Reply {
        let request =
            http().get(format!("{}{path}", self.url)).query_pairs(parameters.iter().copied());
        Reply::new(request.header("Authorization", format!("Bearer {}", self.token)).call())
    }

    /// An authorised POST, with an `Idempotency-Key` unless that is empty.
    pub fn post(&self, path: &str, parameters: &[(&str, &str)], key: &str, body: &[u8]) -> Reply {
        let mut request =
            http().post(format!("{}{path}", self.url)).query_pairs(parameters.iter().copied());
        if !key.is_empty() {
            request = request.header("Idempotency-Key", key);
        }
        Reply::new(request.header("Authorization", format!("Bearer {}", self.token)).send(body))
    }

    /// Stores a CPU profile, now.
    pub fn ingest(&self, labels: &str, folded: &str) {
        self.post("/api/v1/ingest", &[("labels", labels)], "", folded.as_bytes()).json();
    }

    /// The past hour of one type, as folded stacks.
    pub fn folded(&self, profile_type: &str, selector: &str) -> String {
        self.get(
            "/api/v1/profile",
            &[("type", profile_type), ("query", selector), ("format", "folded")],
        )
        .text()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        // An engine that is still writing would keep its folder from being removed.
        let lock = self.folder.as_ref().map(|folder| folder.path().join("clickhouse/engine.lock"));
        let _ = lock.map(|path| fs::File::open(path).and_then(|file| file.lock()));
    }
}
