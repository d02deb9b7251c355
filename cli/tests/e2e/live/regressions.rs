//! From a redeployed job, through real probes and ClickHouse, to real Alertmanager.

use std::time::Duration;

use serde_json::Value;
use warpwatch_testbed::{Driven, Tool, require, simulated_libcuda};

use super::{frame_at, script, up};
use crate::alerting::Alertmanager;
use crate::harness::{eventually, private_folder};

#[test]
fn a_planted_slow_function_and_a_planted_sync_each_raise_one_alert_that_names_them() {
    require!(root);
    let (python, folder) = (require!(Tool::Python("3.12")), private_folder());
    let alertmanager = Alertmanager::start(&require!(Tool::Alertmanager));
    let mut jobs = Driven::start(script(&python, "redeployed.py").arg(simulated_libcuda()));
    // The shortest step and hold, and enough samples for them.
    let tuning = ["--detect-step", "10s", "--detect-hold", "30s", "--hz", "199"];
    let alerts = ["--detect-schedule", "*/2 * * * * *", "--alertmanager-url", &alertmanager.url];
    let server = up(jobs.pid(), folder.path(), &[&tuning[..], &alerts].concat());
    let wait_for_steps = |version: &str, count: usize| {
        let query = format!(r#"{{service="syncing", version="{version}"}}"#);
        eventually("the jobs have run for long enough", || {
            // Queries back to back would take a core from the jobs.
            std::thread::sleep(Duration::from_secs(1));
            let reply = server.get("/api/v1/series", &[("query", &query), ("step", "10s")]).json();
            let values = reply["series"][0]["values"].as_array()?;
            (values.iter().filter(|value| !value.is_null()).count() >= count).then_some(())
        });
    };

    for service in ["slowed", "syncing"] {
        jobs.send(&format!("{service} 40 none"));
    }
    wait_for_steps("40", 9);
    assert_eq!(alertmanager.alerts(), [Value::Null; 0]);
    jobs.send("slowed 41 slow");
    jobs.send("syncing 41 sync");
    alertmanager.wait_for(2);
    // Long enough for the same change to have shown in each other type.
    wait_for_steps("41", 7);

    let alerts = alertmanager.alerts();
    println!("{alerts:#?}");
    assert_eq!(alerts.len(), 2);
    for (service, function, tag, words) in [
        ("slowed", "histogram", "slow", "is new"),
        ("syncing", "log_metrics", "sync", "now waits on the GPU every step"),
    ] {
        let alert = alerts.iter().find(|alert| alert["labels"]["service"] == service).unwrap();
        let summary = alert["annotations"]["summary"].as_str().unwrap();
        for part in [&format!("Cause: `{function}`"), words, "slower", "when version 41 rolled out"]
        {
            assert!(summary.contains(part), "{summary}");
        }
        let id = alert["generatorURL"].as_str().unwrap().rsplit('/').next().unwrap();
        let stored = server.get(&format!("/api/v1/regressions/{id}"), &[]).json();
        assert_eq!(stored["causes"][0]["frame"], frame_at(function, "redeployed.py", tag));
    }
}
