//! Limits on the resources that one tenant, or one very large job, can take from the controllers and other tenants.

use crate::support::{batch::*, jobs::*, objects::*, *};
use serde_json::{Value, json};
use std::{fs, time::Duration};

fn peak_memory(server: &Rollcall) -> f64 {
    Process::memory_of(server.process.id(), "VmHWM")
}

/// The IDs of the server's child processes.
fn renderers(server: &Rollcall) -> Vec<String> {
    let parent = format!("PPid:\t{}\n", server.process.id());
    let is_child = |process: &fs::DirEntry| {
        fs::read_to_string(process.path().join("status")).is_ok_and(|status| status.contains(&parent))
    };
    let children = fs::read_dir("/proc").unwrap().flatten().filter(is_child);
    children.map(|process| process.file_name().into_string().unwrap()).collect()
}

#[test]
fn neither_unused_templates_nor_rendered_text_stay_in_memory() {
    const COUNT: usize = 60;
    let ns = ControlPlane::shared().api.namespace("large-files");
    ns.create(&template_map("t", json!({"text": "{{ name }}{{ 'x' * 900000 }}"})));
    let controller = ns.controller("group");
    let start_job = |number: usize| {
        ns.create(&job_with_files(&format!("j{number}"), "t"));
        ns.wait("ConfigMap", &format!("j{number}-files"));
    };
    start_job(0);
    let with_one = peak_memory(&controller);

    for number in 1..=COUNT {
        ns.create(&template_map(&format!("unused-{number}"), json!({"text": "x".repeat(1_000_000)})));
        start_job(number);
    }
    // A restarted controller lists all the ConfigMaps, and renders each job's files to check that they are up to date.
    let restarted = ns.controller("group");
    restarted.assert_no_more_writes(&ns, "Job", "j0");
    until_steady("the renderings", Duration::from_secs(3), || restarted.metric(&["rollcall_reconciles_total"]));
    assert_eq!(restarted.metric(&["rollcall_api_writes_total"]), 0.0);

    // Keeping either the templates or the rendered files in memory would take over 50 MiB.
    for server in [&controller, &restarted] {
        assert!(peak_memory(server) < with_one + 35.0, "{} MiB, against {with_one} with one job", peak_memory(server));
    }
    ns.api.cluster().delete("Namespace", &ns.name);
}

#[test]
fn files_that_are_edited_or_deleted_are_rendered_again() {
    let ns = ControlPlane::shared().api.namespace("files-drift");
    let controller = ns.controller("group");
    ns.create(&template_map("t", json!({"name": "{{ name }}"})));
    ns.create(&job_with_files("j", "t"));
    until_eq(|| ns.file("j-files", "name"), "j");

    ns.patch("ConfigMap", "j-files", json!({"data": {"name": "edited"}}));
    until_eq(|| ns.file("j-files", "name"), "j");
    ns.delete("ConfigMap", "j-files");
    until_eq(|| ns.file("j-files", "name"), "j");

    // With a broken template the rendered files are the only copy, so they must survive the removal of their labels.
    ns.patch("ConfigMap", "t", json!({"data": {"name": "{% if %}"}}));
    ns.wait_event("j", &["TemplateFailed"]);
    ns.patch("ConfigMap", "j-files", json!({"metadata": {"labels": null}}));
    ns.wait_for("ConfigMap", "j-files", |files| files["metadata"]["labels"].is_object());
    controller.assert_no_more_writes(&ns, "Job", "j");
    assert_eq!(ns.file("j-files", "name"), "j");
}

#[test]
fn slow_templates_delay_another_namespace_by_one_rendering_and_are_cancelled_with_their_jobs() {
    let api = &ControlPlane::shared().api;
    let slow = api.namespace("slow-templates");
    let other = api.namespace("quick-templates");
    slow.authorize("group");
    let account = json!({"kind": "ServiceAccount", "name": "rollcall", "namespace": slow.name});
    let role = json!({"kind": "ClusterRole", "name": "rollcall-group-controller"});
    other.create(&json!({"kind": "RoleBinding", "metadata": {"name": "r"}, "roleRef": role, "subjects": [account]}));
    let namespaces = format!("--watch-namespace={},{}", slow.name, other.name);
    let controller = serve_with(&slow.kubeconfig(&api.url), &["--controllers=group", &namespaces]);

    slow.create(&template_map("t", json!({"text": SLOW_TEMPLATE})));
    other.create(&template_map("t", json!({"text": "quick"})));
    let jobs: Vec<_> = (0..8).map(|number| format!("slow-{number}")).collect();
    for name in &jobs {
        slow.create(&job_with_files(name, "t"));
    }
    for name in &jobs {
        slow.wait("Service", name);
    }
    // Each rendering begins with a read of its template.
    let renderings = || -> Vec<String> {
        let reads_template = |request: &Value| request["verb"] == "get" && request["objectRef"]["name"] == "t";
        let reads = api.requests().into_iter().filter(reads_template);
        let namespaces = reads.map(|request| text(&request["objectRef"]["namespace"]).to_owned());
        namespaces.filter(|namespace| [&slow.name, &other.name].contains(&namespace)).collect()
    };

    other.create(&job_with_files("quick", "t"));
    // The job's Service is created by the same reconcile that requests the rendering of its files.
    other.wait("Service", "quick");
    let begun_before = renderings().len();
    until_eq(|| other.file("quick-files", "text"), "quick");
    let position = renderings().iter().position(|namespace| *namespace == other.name).unwrap();
    assert!(position <= begun_before && position < jobs.len(), "{:?}", renderings());

    // A stopped renderer uses no CPU time, so only Rollcall can end it.
    let pid = |id: &String| rustix::process::Pid::from_raw(id.parse().unwrap()).unwrap();
    let renderer = until("a renderer", || renderers(&controller), |found| !found.is_empty());
    rustix::process::kill_process(pid(&renderer[0]), rustix::process::Signal::STOP).unwrap();
    for name in &jobs {
        slow.delete("Job", name);
    }
    other.patch("ConfigMap", "t", json!({"data": {"text": "edited"}}));
    until_eq(|| other.file("quick-files", "text"), "edited");
    until("no renderer", || renderers(&controller), Vec::is_empty);
}

#[test]
fn the_files_of_a_large_job_are_written_a_few_times_and_not_for_each_pod() {
    const SIZE: usize = 400;
    let ns = ControlPlane::shared().api.namespace("large-job");
    let _controller = ns.controller("group");
    ns.create(&template_map("t", json!({"all": "{% for m in members %}{{ m.ip }} {{ m.ready }}\n{% endfor %}"})));
    ns.create(&job(
        "j",
        SIZE as u32,
        unscheduled(json!({"rollcall.dev/files": "t", "rollcall.dev/wait-for": "group"})),
    ));
    let pods = until("every pod", || ns.list("Pod", ""), |pods| pods.len() == SIZE);
    let ip = |number: usize| format!("10.0.{}.{}", number / 250, number % 250 + 1);
    let writes = || {
        let is_write = |request: &&Value| {
            let object = &request["objectRef"];
            request["verb"] == "patch" && object["name"] == "j-files" && object["namespace"] == ns.name
        };
        ns.api.requests().iter().filter(is_write).count()
    };

    let began = std::time::Instant::now();
    let before = writes();
    for (number, pod) in pods.iter().enumerate() {
        ns.hold_at_barrier(name(pod), &ip(number), Duration::ZERO);
    }
    until_eq(|| ns.file("j-wait", "ready").lines().count(), SIZE);
    // Progress is written once every 4 s. The other writes are for the leader, the head, the last pod and late
    // renderings.
    let allowed = 8 + began.elapsed().as_secs() as usize / 3;
    assert!(writes() - before <= allowed, "{} writes, and {allowed} are allowed", writes() - before);
    ns.api.cluster().delete("Namespace", &ns.name);
}
