//! The objects that the group controller creates for Indexed Jobs and JobSets, with Kubernetes' real Job controller.

use crate::support::{batch::*, jobs::*, objects::*, *};
use serde_json::{Value, json};

fn start(namespace: &str) -> (Namespace, Rollcall) {
    let ns = ControlPlane::shared().api.namespace(namespace);
    let controller = ns.controller("group");
    (ns, controller)
}

/// A launcher with no rank, and two Jobs of one worker with two slots.
fn mpi_job_set(name: &str) -> Value {
    let launcher = template(json!({"rollcall.dev/frameworks": "mpi", "rollcall.dev/ranks": "workers"}));
    let worker = template(json!({"rollcall.dev/slots": "2"}));
    job_set(name, &[replicated("l", 1, 1, launcher), replicated("w", 2, 1, worker)])
}

#[test]
fn a_job_has_a_service_for_as_long_as_it_has_pods() {
    let (ns, controller) = start("job-service");
    let torch = template(json!({"rollcall.dev/frameworks": "torch"}));
    ns.create(&job("own", 1, merged(torch.clone(), json!({"spec": {"subdomain": "users"}}))));
    let stored = ns.create(&job("j", 2, torch));
    let service = ns.wait("Service", "j");
    assert_eq!(service["spec"]["clusterIP"], "None");
    assert_eq!(service["metadata"]["ownerReferences"][0]["uid"], uid(&stored));

    let pods = [ns.run_host("j-0", "10.0.0.1"), ns.run_host("j-1", "10.0.0.2")];
    let selector = service["spec"]["selector"].as_object().unwrap();
    let selector: Vec<_> = selector.iter().map(|(key, value)| format!("{key}%3D{}", text(value))).collect();
    assert_eq!(ns.names("Pod", &selector.join(",")), pods);
    controller.assert_no_more_writes(&ns, "Job", "j");
    assert_eq!(ns.managed_objects(), ["Service j"]);

    for pod in pods {
        ns.end_pod(&pod, "Succeeded");
    }
    ns.wait_gone("Service", "j");
}

#[test]
fn a_conflicting_service_is_reported_and_not_modified() {
    let (ns, _controller) = start("job-service-taken");
    let existing = ns.create(&json!({"kind": "Service", "metadata": {"name": "j"}, "spec": {"ports": [{"port": 80}]}}));
    ns.create(&job("j", 2, template(json!({"rollcall.dev/frameworks": "torch"}))));
    ns.wait_event("j", &["NameTaken", "Service j"]);
    assert_eq!(ns.get("Service", "j"), existing);
}

#[test]
fn a_users_headless_service_with_the_jobs_name_is_used_if_it_selects_the_pods() {
    let (ns, _controller) = start("job-service-own");
    let create = |job_name: &str| {
        let spec = json!({"clusterIP": "None", "selector": {"job-name": "own"}});
        let service = ns.create(&json!({"kind": "Service", "metadata": {"name": job_name}, "spec": spec}));
        ns.create(&job(job_name, 2, template(json!({"rollcall.dev/wait-for": "group"}))));
        service
    };
    let service = create("own");
    for (host, ip) in [("own-0", "10.0.0.1"), ("own-1", "10.0.0.2")] {
        ns.hold_at_barrier(name(&ns.pod_at(host)), ip, std::time::Duration::ZERO);
    }
    until_eq(|| ns.file("own-wait", "dns"), "ready-pods-only");
    assert_eq!(ns.get("Service", "own"), service);

    create("other");
    ns.wait_event("other", &["NameTaken", "Service other"]);
}

#[test]
fn mpi_and_files_work_in_a_job_without_the_job_set_crd() {
    let plane = ControlPlane::start();
    plane.api.cluster().delete("CustomResourceDefinition", "jobsets.jobset.x-k8s.io");
    plane.api.cluster().wait_gone("CustomResourceDefinition", "jobsets.jobset.x-k8s.io");
    let ns = plane.api.namespace("jobs-only");
    let controller = ns.controller("group");

    ns.create(&template_map("t", json!({"ips": "{% for m in members %}{{ m.address }}={{ m.ip }} {% endfor %}"})));
    ns.create(&job("j", 2, template(json!({"rollcall.dev/frameworks": "mpi", "rollcall.dev/files": "t"}))));
    let leader = ns.run_host("j-0", "10.0.0.1");
    let worker = ns.run_host("j-1", "10.0.0.2");
    ns.wait_exec_allowed("j-launcher", &[&worker]);
    until_eq(|| ns.file("j-config", "ready"), uid(&ns.get("Pod", &leader)));
    assert_eq!(ns.file("j-config", "hostfile"), "j-0 slots=1\nj-1 slots=1\n");
    assert_has(&ns.file("j-config", "kubexec.sh"), &["shell j-0 "]);
    until_eq(|| ns.file("j-files", "ips"), "j-0.j.jobs-only=10.0.0.1 j-1.j.jobs-only=10.0.0.2 ");
    assert_eq!(controller.metric(&["rollcall_watch_errors_total"]), 0.0);

    // The launcher's RBAC permissions end when it finishes. The other objects are deleted with the last pod.
    ns.end_pod(&leader, "Succeeded");
    ns.wait_exec_allowed("j-launcher", &[]);
    ns.patch("Job", "j", json!({"spec": {"suspend": true}}));
    until_eq(|| ns.managed_objects(), [""; 0]);
}

#[test]
fn launcher_role_and_pod_list_track_a_job_sets_live_pods() {
    let (ns, controller) = start("set-grant");
    ns.start_job_set(&mpi_job_set("s"));
    let launcher = ns.pod_at("s-l-0-0");
    assert_eq!(launcher["spec"]["serviceAccountName"], "s-launcher");
    let first = ns.run_host("s-w-0-0", "10.0.0.1");
    until(
        "the reason",
        || ns.file("s-config", "waiting"),
        |reason| reason.contains("1 of 2 workers to be running; s-w-1-0"),
    );
    let old = ns.run_host("s-w-1-0", "10.0.0.2");
    ns.wait_exec_allowed("s-launcher", &[&first, &old]);
    until_eq(|| ns.file("s-config", "ready"), uid(&launcher));
    assert_eq!(ns.file("s-config", "hostfile"), "s-w-0-0 slots=2\ns-w-1-0 slots=2\n");
    controller.assert_no_more_writes(&ns, "Job", "s-l-0");

    // Suspending deletes the pod without the backoff delay that follows a failure.
    ns.patch("Job", "s-w-1", json!({"spec": {"suspend": true}}));
    ns.wait_exec_allowed("s-launcher", &[&first]);
    until_eq(|| ns.file("s-config", "pods"), format!("s-w-0-0 {first}\ns-w-1-0\n"));
    assert_eq!(ns.file("s-config", "hostfile"), "s-w-0-0 slots=2\ns-w-1-0 slots=2\n");
    ns.patch("Job", "s-w-1", json!({"spec": {"suspend": false}}));
    let new = ns.run_host("s-w-1-0", "10.0.0.3");
    ns.wait_exec_allowed("s-launcher", &[&first, &new]);
    until_eq(|| ns.file("s-config", "pods"), format!("s-w-0-0 {first}\ns-w-1-0 {new}\n"));

    // No watch selects the launcher's Job any more, so its Role could not be kept up to date and must be revoked.
    ns.patch("Job", "s-l-0", json!({"metadata": {"labels": {"rollcall.dev/kind": null}}}));
    ns.wait_exec_allowed("s-launcher", &[]);
}

#[test]
fn jobs_of_another_restart_attempt_or_owner_are_not_members() {
    let (ns, _controller) = start("set-restart");
    let parent = ns.create(&mpi_job_set("s"));
    let other = ns.create(&job_set("other", &[]));
    let earlier = jobs_of(&parent, 0).remove(1);
    let mut foreign = jobs_of(&parent, 1).remove(2);
    foreign["metadata"]["ownerReferences"][0]["name"] = "other".into();
    foreign["metadata"]["ownerReferences"][0]["uid"] = uid(&other).into();
    for job in [earlier, foreign] {
        ns.create(&job);
        ns.run_host(&format!("{}-0", name(&job)), "10.0.0.9");
    }
    ns.create(&jobs_of(&parent, 1)[0]);
    ns.wait("RoleBinding", "s-launcher");
    until("the reason", || ns.file("s-config", "waiting"), |reason| reason.contains("2 of 2 workers"));
    ns.wait_exec_allowed("s-launcher", &[]);

    ns.delete("Job", "s-w-0");
    until_eq(|| ns.names("Pod", "job-name%3Ds-w-0").len(), 0);
    ns.create(&jobs_of(&parent, 1)[1]);
    let current = ns.run_host("s-w-0-0", "10.0.0.1");
    ns.wait_exec_allowed("s-launcher", &[&current]);
}

#[test]
fn only_opted_in_jobs_and_pods_are_watched() {
    let (ns, _controller) = start("job-watches");
    let is_listing = |request: &Value| {
        request["objectRef"]["namespace"] == ns.name
            && ["list", "watch"].contains(&text(&request["verb"]))
            && ["jobs", "pods"].contains(&text(&request["objectRef"]["resource"]))
    };
    let uris = || ns.api.requests().into_iter().filter(is_listing).map(|request| request["requestURI"].to_string());
    let uris = until("the lists", || uris().collect::<Vec<_>>(), |uris| uris.len() >= 3);
    for uri in uris {
        let selectors = ["labelSelector=rollcall.dev%2Fkind", "labelSelector=leaderworkerset"];
        assert!(selectors.iter().any(|selector| uri.contains(selector)), "{uri}");
    }
    for (verb, resource) in [("patch", "jobs.batch"), ("create", "jobs.batch"), ("list", "jobsets.jobset.x-k8s.io")] {
        assert!(!ns.allows("rollcall", verb, resource, ""), "{verb} {resource}");
    }
}
