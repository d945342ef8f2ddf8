//! Tenant isolation: no object in one namespace can exhaust Rollcall's memory or starve another namespace.

use crate::support::{batch::*, jobs::*, objects::*, *};
use serde_json::{Value, json};

fn peak(server: &Rollcall) -> f64 {
    Process::memory_of(server.process.id(), "VmHWM")
}

/// The UIDs of the objects whose recreation would lose the job's progress.
fn workloads(ns: &Namespace) -> Vec<String> {
    ["StatefulSet", "Job", "Pod"]
        .iter()
        .flat_map(|kind| ns.list(kind, MANAGED))
        .map(|found| uid(&found).to_owned())
        .collect()
}

/// Neither a list nor a watch decodes a large object, and a large number in an annotation causes no large allocation.
#[test]
fn large_and_forged_objects_cost_no_more_than_their_text() {
    let ns = ControlPlane::shared().api.namespace("large-objects");
    let running = ns.controller("group");
    ns.create(&job_without_pods("ordinary", 2, json!({"rollcall.dev/wait-for": "group"})));
    running.assert_no_more_writes(&ns, "Job", "ordinary");
    let idle = peak(&running);

    ns.create(&forged_account("account", 100_000));
    ns.create(&job_with_tolerations("tolerant"));
    ns.create(&forged_job("forged"));

    let restarted = ns.controller("group");
    // The large Job is served like any other.
    ns.wait("Service", "tolerant");
    for server in [&running, &restarted] {
        server.assert_no_more_writes(&ns, "Job", "ordinary");
        // Decoding either large object would take 70 MiB.
        assert!(peak(server) < idle + 25.0, "{} MiB, against {idle} before", peak(server));
    }

    let status = |args: &[&str]| user::status(&ns.api.admin_kubeconfig(), &[&["-n", &ns.name], args].concat());
    assert_has(&status(&["job/tolerant"]).stdout, &["tolerant-1"]);
    let over = status(&["--namespace-budget=1"]);
    assert_eq!(over.code, Some(2));
    assert_has(&over.stderr, &["more than 1 MiB", "--namespace-budget"]);
    ns.api.cluster().delete("Namespace", &ns.name);
}

#[test]
fn jobs_that_are_decoded_together_count_with_their_decoded_size() {
    let ns = ControlPlane::shared().api.namespace("large-siblings");
    let owner = ns.create(&json!({"kind": "ConfigMap", "metadata": {"name": "owner"}}));
    let reference =
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid(&owner), "controller": true});
    let mut job = merged(forged_job("s"), json!({"metadata": {"ownerReferences": [reference]}}));
    // As text, these take 0.3 MiB.
    job["spec"]["template"]["spec"]["containers"][0]["args"] = vec![""; 100_000].into();
    ns.create(&job);
    let over = user::status(&ns.api.admin_kubeconfig(), &["-n", &ns.name, "--namespace-budget=2"]);
    assert_has(&over.stderr, &["more than 2 MiB"]);
}

#[test]
fn a_long_option_or_template_error_is_not_quoted_in_full() {
    for key in ["frameworks", "files", "colocate-topology"] {
        let job = job("j", 2, template(json!({format!("rollcall.dev/{key}"): "x,".repeat(100_000)})));
        let output = preview(&["-"], job.to_string());
        assert_has(&output.stdout, &[key, "is longer than 512 bytes"]);
    }
    let map = template_map("t", json!({"a": format!("{{{{ 1|{} }}}}", "a".repeat(100_000))}));
    let output = preview(&["-"], format!("{map}\n{}", job_with_files("j", "t")));
    assert!(output.stdout.contains("unknown filter") && output.stdout.len() < 4096, "{output:?}");
}

#[test]
fn a_job_with_an_oversized_object_reports_it_and_loses_only_its_permissions() {
    let ns = ControlPlane::shared().api.namespace("too-large");
    let _controller = ns.controller("mpijob");
    ns.start_job(&mpijob("j", 1));
    let before = workloads(&ns);
    let keys = || (0..50_001).map(|number| format!("{number:x}"));
    let annotations =
        |value: Value| json!({"metadata": {"annotations": Value::from_iter(keys().map(|key| (key, value.clone())))}});

    // Without its StatefulSet, the job would seem to have lost its worker.
    ns.patch("StatefulSet", "j-worker", annotations(json!("")));
    let job = ns.wait_state("MPIJob", "j", "Invalid");
    assert_has(text(&job["status"]["message"]), &["StatefulSet j-worker is too large", "50000 fields and items"]);
    ns.wait_event("j", &["Warning", "StatefulSet j-worker is too large"]);
    ns.wait_exec_allowed("j-launcher", &[]);
    let status = user::status(&ns.api.admin_kubeconfig(), &["-n", &ns.name, "mpijob/j"]);
    assert_eq!(status.code, Some(2));
    assert_has(&status.stderr, &["StatefulSet j-worker is too large"]);

    ns.patch("StatefulSet", "j-worker", annotations(Value::Null));
    let job = ns.wait_state("MPIJob", "j", "Running");
    ns.wait_exec_allowed("j-launcher", &["j-worker-0"]);
    assert_eq!(job["status"]["workerLoss"], Value::Null);
    assert_eq!(workloads(&ns), before);

    ns.create(&template_map("t", Value::from_iter(keys().map(|key| (key, "")))));
    let with_files = template(json!({"rollcall.dev/files": "t"}));
    ns.create(&merged(mpijob("files", 1), json!({"spec": {"workerTemplate": with_files}})));
    ns.wait_event("files", &["TemplateFailed", "ConfigMap t is too large"]);
    ns.api.cluster().delete("Namespace", &ns.name);
}

/// Most of these jobs have to wait for one of the namespace's two slots in the renderer's queue.
#[test]
fn every_job_gets_its_files_when_many_in_one_namespace_need_the_renderer() {
    let ns = ControlPlane::shared().api.namespace("render-queue");
    ns.create(&template_map("t", json!({"text": "rendered"})));
    let names: Vec<_> = (0..20).map(|number| format!("j{number}")).collect();
    for name in &names {
        ns.create(&job_without_pods(name, 2, json!({"rollcall.dev/files": "t"})));
    }
    let _controller = ns.controller("group");
    for name in &names {
        until_eq(|| ns.file(&format!("{name}-files"), "text"), "rendered");
    }
}

/// One process watches the whole cluster here, as it does by default.
#[test]
fn a_namespace_is_limited_to_its_memory_budget_and_its_fair_share_of_reconciles() {
    let plane = ControlPlane::start();
    let api = &plane.api;
    ["mpijob", "group"].iter().for_each(|controller| api.authorize_everywhere(controller));
    let kubeconfig = api.within("rollcall-system").kubeconfig(&api.url);
    let serve = || serve_with(&kubeconfig, &["--controllers=mpijob,group", "--namespace-budget=2"]);
    let [greedy, other] = ["greedy", "other"].map(|name| api.namespace(name));

    exceeding_the_budget_deletes_nothing(&greedy, &other, serve);
    a_backlog_delays_neither_another_namespace_nor_an_rbac_update(&greedy, &other, serve);
}

/// Waits until a new job in `ns` has the ConfigMap of its start barrier.
pub fn assert_is_served(ns: &Namespace, job: &str) {
    ns.create(&job_without_pods(job, 2, json!({"rollcall.dev/wait-for": "group"})));
    ns.wait("ConfigMap", &format!("{job}-wait"));
}

fn exceeding_the_budget_deletes_nothing(greedy: &Namespace, other: &Namespace, serve: impl Fn() -> Rollcall) {
    let server = serve();
    let is_over = |server: &Rollcall| server.metric(&["rollcall_namespace_over_budget", "\"greedy\""]) > 0.0;
    greedy.start_job(&mpijob("j", 1));
    other.start_job(&mpijob("j", 1));
    let grants = || ["Role", "RoleBinding"].map(|kind| greedy.get(kind, "j-launcher"));
    let before = (workloads(greedy), grants());
    let pods = || (0..10).map(|number| format!("filler-{number}"));
    let fill = || {
        let labels = json!({"app.kubernetes.io/managed-by": "rollcall", "rollcall.dev/controller": "mpijob"});
        for name in pods() {
            let pod = json!({"kind": "Pod", "metadata": {"name": name, "labels": labels}});
            greedy.create(&merged(unscheduled(json!({"example.k8s.io/filler": "x".repeat(250_000)})), pod));
        }
    };
    let make_room = |server: &Rollcall| {
        pods().for_each(|name| greedy.delete("Pod", &name));
        until_eq(|| is_over(server), false);
    };

    fill();
    greedy.wait_event("greedy", &["Warning OverBudget", "2 MiB", "mpijob"]);
    assert!(is_over(&server));
    server
        .process
        .logs(r#"over its memory budget, so its jobs are not reconciled","controller":"mpijob","namespace":"greedy""#);
    greedy.create(&mpijob("late", 1));
    other.create(&mpijob("late", 1));
    other.wait_state("MPIJob", "late", "Waiting");
    assert_eq!(greedy.get("MPIJob", "late")["status"], Value::Null);
    crate::status::wait_cause(&greedy.user_with("view"), "mpijob/late", "blocked OverBudget", &["--namespace-budget"]);
    greedy.delete("MPIJob", "late");

    greedy.wait_exec_allowed("j-launcher", &["j-worker-0"]);
    make_room(&server);
    greedy.wait_event("greedy", &["Normal WithinBudget"]);

    // A new process finds the namespace over its budget while it lists.
    drop(server);
    fill();
    let server = serve();
    assert_is_served(other, "meanwhile");
    until_eq(|| is_over(&server), true);
    make_room(&server);
    assert_eq!(greedy.get("MPIJob", "j")["status"]["state"], "Running");
    assert_eq!((workloads(greedy), grants()), before);
    other.wait_exec_allowed("j-launcher", &["j-worker-0"]);
}

fn a_backlog_delays_neither_another_namespace_nor_an_rbac_update(
    greedy: &Namespace,
    other: &Namespace,
    serve: impl Fn() -> Rollcall,
) {
    const BACKLOG: usize = 100;
    greedy.create(&template_map("t", json!({"text": SLOW_TEMPLATE})));
    let annotations = json!({"rollcall.dev/frameworks": "mpi", "rollcall.dev/files": "t"});
    greedy.create(&job("mpi", 2, unscheduled(annotations)));
    let server = serve();
    let worker = name(&greedy.pod_at("mpi-1")).to_owned();
    greedy.wait_exec_allowed("mpi-launcher", &[&worker]);
    drop(server);

    for number in 0..BACKLOG {
        greedy.create(&job_without_pods(&format!("large-{number}"), 4096, json!({"rollcall.dev/files": "t"})));
    }
    let server = serve();
    until(
        "the backlog to begin",
        || greedy.names("Service", ""),
        |names| names.iter().any(|name| name.starts_with("large")),
    );
    greedy.patch("Job", "mpi", json!({"spec": {"suspend": true}}));
    assert_is_served(other, "prompt");
    greedy.wait_gone("RoleBinding", "mpi-launcher");
    let begun = greedy.names("Service", "").len();
    assert!(begun < BACKLOG, "all {begun} jobs of the backlog were reconciled first");
    drop(server);
}
