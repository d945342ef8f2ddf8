//! The alerts and the dashboard, as Prometheus reads them and against the metrics that are really served.

use crate::support::{jobs::*, *};
use serde_json::{Value, json};
use std::{fs, process::Command, sync::LazyLock};

fn alerts() -> Value {
    load("manifests/components/alerts/prometheus-rule.yaml").remove(0)["spec"].take()
}

/// The `field` of each item in the list `within` of each of `parents`.
fn each<'a>(parents: &'a Value, within: &str, field: &str) -> Vec<&'a str> {
    list(parents).iter().flat_map(|parent| list(&parent[within])).map(|item| text(&item[field])).collect()
}

fn dashboard_queries() -> Vec<String> {
    let json = fs::read(project("manifests/components/dashboard/rollcall.json")).unwrap();
    let dashboard: Value = serde_json::from_slice(&json).unwrap();
    each(&dashboard["panels"], "targets", "expr").iter().map(|query| query.replace("$__rate_interval", "5m")).collect()
}

/// Runs promtool beside `rules.json`, which holds these `rules`, and the tests of the alerts.
fn promtool(args: [&str; 3], rules: &Value) {
    static PATH: LazyLock<std::path::PathBuf> = LazyLock::new(|| tool("promtool"));
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("rules.json"), rules.to_string()).unwrap();
    fs::copy(project("tests/fixtures/alerts.yaml"), dir.path().join("alerts.yaml")).unwrap();
    Output::of(Command::new(&*PATH).args(args).current_dir(dir.path()), "").success();
}

#[test]
fn each_alert_fires_when_it_should_and_is_in_the_manual() {
    let alerts = alerts();
    promtool(["test", "rules", "alerts.yaml"], &alerts);
    let names = each(&alerts["groups"], "rules", "alert");
    for file in ["tests/fixtures/alerts.yaml", "docs/operating.md"] {
        assert_has(&fs::read_to_string(project(file)).unwrap(), &names);
    }
}

#[test]
fn the_dashboards_queries_are_valid() {
    let rules: Vec<_> = dashboard_queries().iter().map(|query| json!({"record": "panel", "expr": query})).collect();
    promtool(["check", "rules", "rules.json"], &json!({"groups": [{"name": "dashboard", "rules": rules}]}));
}

#[test]
fn every_query_names_a_real_metric_and_its_labels() {
    let plane = ControlPlane::start();
    let ns = plane.api.namespace("monitored");
    // Some series appear only with a job, a node, a failed watch or a failed call. The account may not watch MPIJobs.
    plane.api.cluster().create(&json!({"kind": "Node", "metadata": {"name": "n"}}));
    ns.authorize("group");
    let args = ["--controllers", "group,mpijob", "--watch-namespace", &ns.name];
    let server = serve_with(&ns.kubeconfig(&plane.api.url), &args);
    ns.create(&job_with_files("j", "absent"));
    ns.wait("ConfigMap", "j-files");
    // Others appear only with a namespace of over 1 MiB, and with one that is over its budget.
    let filler = json!({"metadata": {"annotations": {"filler": "x".repeat(250_000)}}});
    (0..5).for_each(|number| drop(ns.create(&merged(forged_account(&format!("a{number}"), 0), filler.clone()))));
    let strict = serve_with(&ns.kubeconfig(&plane.api.url), &[&args[..], &["--namespace-budget=1"]].concat());
    plane.webhook.process.signal(rustix::process::Signal::KILL);
    eventually("a failed call", || ns.try_create(&mpijob("m", 1)).err().ok_or("admitted"));
    let of_api_server = text(&plane.api.fetch("/metrics").unwrap()).to_owned();
    let rejections = of_api_server.lines().filter(|line| line.starts_with("apiserver_admission_webhook_rejection"));
    let rejections = rejections.collect::<Vec<_>>().join("\n");
    assert_has(&rejections, &[r#"error_type="calling_webhook_error""#, r#"name="mpijobs.rollcall.dev""#]);

    let alerts = alerts();
    let of_alerts = each(&alerts["groups"], "rules", "expr").into_iter().map(str::to_owned);
    for query in dashboard_queries().into_iter().chain(of_alerts) {
        let words: Vec<_> = query.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let metric = words.iter().find(|word| word.starts_with("rollcall_") || word.starts_with("apiserver_")).unwrap();
        let series = eventually(&format!("the metric {metric}"), || {
            let all = format!("{}{}{rejections}", server.get_admin("/metrics").1, strict.get_admin("/metrics").1);
            all.lines().find(|line| line.split(['{', ' ']).next() == Some(metric)).map(str::to_owned).ok_or("absent")
        });
        let grouped = query.split("by (").skip(1).flat_map(|rest| rest.split(')').next().unwrap().split(", "));
        let matchers = query.split(['{', '}']).nth(1).unwrap_or_default().split_terminator(", ");
        let matched = matchers.map(|matcher| matcher.split(['=', '!']).next().unwrap());
        // Prometheus adds `instance`.
        for label in grouped.chain(matched).filter(|label| *label != "instance") {
            assert_has(&series, &[&format!("{label}=")]);
        }
    }
}
