//! Follows a stand-in for the API, which each test plays request by request over real TLS.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use tempfile::TempDir;
use warpwatch_profile::Labels;

use super::super::environment::Environment;
use super::super::labels::Sources;
use super::super::tests::eventually;
use super::*;

struct Server {
    listener: TcpListener,
    tls: Arc<ServerConfig>,
    credentials: TempDir,
}

struct Exchange {
    /// The request line and the headers.
    request: String,
    stream: StreamOwned<ServerConnection, TcpStream>,
}

impl Server {
    fn start() -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        let tls = ServerConfig::builder_with_provider(api::cryptography())
            .with_safe_default_protocol_versions()
            .and_then(|tls| {
                tls.with_no_client_auth()
                    .with_single_cert(vec![made.cert.der().clone()], key.into())
            });
        let credentials = tempfile::tempdir().unwrap();
        fs::write(credentials.path().join("ca.crt"), made.cert.pem()).unwrap();
        fs::write(credentials.path().join("token"), "first\n").unwrap();
        Self {
            listener: TcpListener::bind("127.0.0.1:0").unwrap(),
            tls: tls.unwrap().into(),
            credentials,
        }
    }

    fn api(&self) -> Api {
        let url = format!("https://{}", self.listener.local_addr().unwrap());
        Api { url, credentials: self.credentials.path().to_owned(), node: "n1".to_owned() }
    }

    fn accept(&self) -> io::Result<Exchange> {
        let tls = ServerConnection::new(Arc::clone(&self.tls)).unwrap();
        let mut stream = BufReader::new(StreamOwned::new(tls, self.listener.accept()?.0));
        let mut request = String::new();
        while stream.read_line(&mut request)? > "\r\n".len() {}
        Ok(Exchange { request, stream: stream.into_inner() })
    }

    /// Checks that the next request has each of `parts`, and begins to answer it.
    fn expect(&self, parts: &[&str], status: u16) -> Exchange {
        let mut exchange = self.accept().unwrap();
        for part in parts.iter().chain(&["GET /api/v1/pods?fieldSelector=spec.nodeName%3Dn1&"]) {
            assert!(exchange.request.contains(part), "no {part} in {}", exchange.request);
        }
        write!(exchange.stream, "HTTP/1.1 {status} X\r\nTransfer-Encoding: chunked\r\n\r\n")
            .unwrap();
        exchange
    }

    fn expect_list(&self, token: &str, version: &str, pods: &[Value]) {
        let list =
            json!({"kind": "PodList", "metadata": {"resourceVersion": version}, "items": pods});
        self.expect(&["resourceVersion=0 ", &format!("Bearer {token}\r")], 200)
            .send(&list.to_string());
    }

    fn expect_watch(&self, version: &str) -> Exchange {
        self.expect(&["watch=true", &format!("resourceVersion={version}&")], 200)
    }
}

impl Exchange {
    fn send(&mut self, text: &str) {
        write!(self.stream, "{:x}\r\n{text}\n\r\n", text.len() + 1).unwrap();
        self.stream.flush().unwrap();
    }

    fn event(&mut self, kind: &str, object: &Value) {
        self.send(&format!(r#"{{"type":"{kind}","object":{object}}}"#));
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        // The client may have hung up by now.
        let _ = self.stream.write_all(b"0\r\n\r\n").and_then(|()| self.stream.flush());
    }
}

fn uid(digit: char) -> String {
    "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx".replace('x', &digit.to_string())
}

fn container_id(digit: char) -> String {
    digit.to_string().repeat(64)
}

fn pod(digit: char, version: &str) -> Value {
    json!({
        "metadata": {
            "name": format!("train-5f6d-{digit}"), "namespace": "ml", "uid": uid(digit),
            "resourceVersion": version, "labels": {"pod-template-hash": "5f6d"},
            "ownerReferences": [{"kind": "ReplicaSet", "name": "train-5f6d", "controller": true}],
        },
        "spec": {"nodeName": "n1", "containers": [
            {"name": "proxy", "image": "proxy:v9"},
            {"name": "main", "image": "team/train:v2", "env": [{"name": "KEY", "value": "secret"}]},
        ]},
        "status": {"phase": "Running", "containerStatuses": [
            {"name": "main", "containerID": format!("containerd://{}", container_id(digit))},
            {"name": "proxy", "state": {"waiting": {"reason": "ContainerCreating"}}},
        ]},
    })
}

fn placement(digit: char) -> Placement {
    Placement::of([format!("/kubepods/pod{}/{}", uid(digit), container_id(digit)).as_str()])
}

#[test]
fn a_listed_pod_gives_its_processes_their_labels() {
    let server = Server::start();
    let pods = Pods::follow(server.api());
    server.expect_list("first", "10", &[pod('a', "9")]);
    let _watch = server.expect_watch("10");

    // As with a static pod, only the container's id matches.
    let placement = &Placement { pod_uid: Some(uid('f')), ..placement('a') };
    let (pod, environment) = (pods.find(placement), &Environment::default());
    let sources =
        Sources { name: "x", environment, rank_in_title: None, placement, pod: pod.as_deref() };
    assert_eq!(
        sources.labels(&Labels::default()).to_string(),
        r#"{container="main", namespace="ml", pod="train-5f6d-a", service="train", version="v2"}"#
    );
}

#[test]
fn changes_apply_as_they_arrive_and_a_watch_resumes_where_it_ended() {
    let server = Server::start();
    let pods = Pods::follow(server.api());
    server.expect_list("first", "10", &[pod('a', "9")]);
    let mut watch = server.expect_watch("10");
    watch.event("ADDED", &pod('b', "11"));
    assert_eq!(eventually(|| pods.find(&placement('b'))).name, "train-5f6d-b");

    watch.event("DELETED", &pod('a', "12"));
    watch.event("BOOKMARK", &json!({"kind": "Pod", "metadata": {"resourceVersion": "40"}}));
    drop(watch);
    server.expect_watch("40");
    assert!(pods.find(&placement('a')).is_none());
}

#[test]
fn pods_are_kept_through_failures_and_listed_again_with_the_new_token() {
    let server = Server::start();
    let pods = Pods::follow(server.api());
    server.expect_list("first", "10", &[pod('a', "9")]);
    let mut watch = server.expect_watch("10");
    watch.event("ERROR", &json!({"kind": "Status", "status": "Failure", "code": 410}));

    let refusal = server.expect(&["resourceVersion=0 ", "Bearer first"], 401);
    fs::write(server.credentials.path().join("token"), "second").unwrap();
    drop(refusal);
    assert!(pods.find(&placement('a')).is_some());

    server.expect_list("second", "90", &[pod('b', "80")]);
    server.expect_watch("90");
    assert!(pods.find(&placement('a')).is_none() && pods.find(&placement('b')).is_some());
}

#[test]
fn the_token_is_not_sent_to_a_server_with_another_certificate() {
    let (trusted, other) = (Server::start(), Server::start());
    let api = Api { url: other.api().url, ..trusted.api() };
    let client = thread::spawn(move || api.list().err().unwrap().to_string());
    assert!(!other.accept().is_ok_and(|exchange| exchange.request.contains("Bearer")));
    let error = client.join().unwrap();
    assert!(error.contains("certificate"), "{error}");
}

#[test]
fn the_api_is_used_only_in_a_pod_that_knows_its_node_or_when_configured() {
    let configured = |variables: &[(&str, &str)]| {
        let variable =
            |name: &str| variables.iter().find(|one| one.0 == name).map(|one| one.1.into());
        Api::configured(variable, "host").map(|api| format!("{} {}", api.url, api.node))
    };
    let in_pod = [
        ("KUBERNETES_SERVICE_HOST", "::1"),
        ("KUBERNETES_SERVICE_PORT", "443"),
        ("NODE_NAME", "n1"),
    ];
    assert_eq!(configured(&in_pod).unwrap(), "https://[::1]:443 n1");
    assert_eq!((configured(&in_pod[..2]), configured(&in_pod[2..])), (None, None));
    let outside = [("WARPWATCH_KUBERNETES_URL", "https://api.example/")];
    assert_eq!(configured(&outside).unwrap(), "https://api.example host");
}
