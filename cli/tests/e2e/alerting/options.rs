//! `warpwatch test-alert`, and the options that it shares with the server.

use warpwatch_testbed::{Tool, require};

use super::Alertmanager;
use super::receiver::{Receiver, SECRET_PATH};
use crate::harness::{fails, private_folder, server_in, succeeds, warpwatch};

#[test]
fn a_test_reaches_each_destination_in_the_servers_config_file() {
    let alertmanager = Alertmanager::start(&require!(Tool::Alertmanager));
    let [slack, first, second] = [(); 3].map(|()| Receiver::accepting());
    let folder = private_folder();
    let path = folder.path().join("warpwatch.toml");
    let config = format!(
        "slack-webhook-url = '{}'\n\
         [server]\n\
         detect-hold = '5m'\n\
         listen = 'head.example:80'\n\
         alertmanager-url = '{}/'\n\
         webhook-url = ['{}', '{}']\n\
         webhook-secret = ['whsec_b25lIQ==', 'two']",
        slack.url,
        alertmanager.url,
        first.url.replace("//", "//ann:p%40ss@"),
        second.url,
    );
    std::fs::write(&path, config).unwrap();

    let printed = succeeds(warpwatch(&["test-alert", "--config"]).arg(&path));
    assert_eq!(String::from_utf8(printed).unwrap().matches("accepted the test").count(), 4);
    assert_eq!(alertmanager.alerts()[0]["labels"]["alertname"], "WarpwatchTest");
    assert!(slack.wait_for(1)[0].text.contains("<http://head.example/|"));
    let (first, second) = (&first.wait_for(1)[0], &second.wait_for(1)[0]);
    assert!(first.is_signed_with(b"one!") && second.is_signed_with(b"two"));
    assert_eq!(first.headers["authorization"], "Basic YW5uOnBAc3M=");
    assert_eq!(first.json["type"], "test");

    let help = succeeds(warpwatch(&["server", "--help", "--config"]).arg(&path));
    assert!(!String::from_utf8(help).unwrap().contains(SECRET_PATH));
}

#[test]
fn a_destination_that_fails_is_named_without_its_url() {
    let (good, missing) = (Receiver::accepting(), Receiver::answering(|_, _| (404, None)));
    let not_tls = good.url.replace("http:", "https:");
    let mut command = warpwatch(&["test-alert", "--alertmanager-url", &not_tls]);
    command.args(["--slack-webhook-url", &missing.url, "--slack-webhook-url", &good.url]);
    let output = command.output().unwrap();

    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), error.lines().count()), (Some(1), 1), "{error}");
    assert!(error.contains("--alertmanager-url failed: it cannot be reached"), "{error}");
    assert!(error.contains("--slack-webhook-url #1 failed: it answered 404"), "{error}");
    assert!(!error.contains(SECRET_PATH) && !error.contains("127.0.0.1"), "{error}");
    assert_eq!(output.stdout, b"--slack-webhook-url #2 accepted the test.\n");
}

#[test]
fn a_bad_option_is_named_without_its_value_before_the_database_starts() {
    let (folder, receiver) = (private_folder(), Receiver::accepting());
    let url = receiver.url.as_str();
    for (arguments, words) in [
        (&["--slack-webhook-url", "hooks/hunter2"][..], "--slack-webhook-url is not a URL"),
        (&["--webhook-url", url], "give one --webhook-secret"),
        (&["--webhook-url", url, "--webhook-secret", "whsec_hunter2!"], "base64"),
        (&["--webhook-url", url, "--webhook-secret", " "], "is empty"),
        (&["--alertmanager-url", url, "--alertmanager-url", url], "#2 is the same as"),
        (&["--external-url", "http://ui.example/?token=hunter2"], "goes into every alert"),
        (&["--detect-schedule", "hourly"], "cron's five fields"),
        (&["--detect-step", "7s"], "multiple of 10s"),
    ] {
        let line = fails(server_in(folder.path()).args(arguments), 2, &[words]);
        assert!(!line.contains("hunter2"), "{line}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    fails(&mut warpwatch(&["test-alert"]), 2, &["no destination"]);
}
