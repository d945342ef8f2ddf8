//! `wait-for`, under a real kubelet and a real DNS server.

use crate::{
    support::{
        batch::job,
        jobs::{mpijob, uid},
        objects::IMAGE,
        user::wait_status,
    },
    *,
};
use std::time::Instant;

fn waiting(value: &str, command: &[&str]) -> Value {
    let pod = template(IMAGE, command, json!({"rollcall.dev/wait-for": value}));
    merged(pod, json!({"spec": {"automountServiceAccountToken": false}}))
}

fn has_started(pod: &Value, containers: &str, position: usize) -> bool {
    let state = &pod["status"][containers][position]["state"];
    state["running"].is_object() || state["terminated"].is_object()
}

#[track_caller]
fn assert_held(ns: &Sandbox, pods: &[&str]) {
    for pod in pods {
        assert!(!has_started(&ns.get("Pod", pod), "containerStatuses", 0), "{pod} has started");
    }
}

#[test]
fn no_member_starts_while_one_is_unschedulable_and_all_do_when_it_arrives() {
    let ns = Sandbox::restricted("wait-group");
    let pod = waiting("group", SLEEP);
    let on_a_missing_node = merged(pod.clone(), json!({"spec": {"nodeSelector": {"example.com/late": "yes"}}}));
    ns.create_service("s");
    ns.create_leaders("s", 1, 3, on_a_missing_node);
    ns.create_workers("s-0", pod);

    let reason = "waiting for 1 of 3 members to be present; s-0: 0/3 nodes are available";
    ns.wait_log("s-0-1", "rollcall-agent", reason);
    ns.wait_event("s-0", &["Warning Waiting", reason]);
    let pods = ["s-0", "s-0-1", "s-0-2"];
    assert_held(&ns, &pods);

    API.cluster().patch("Node", CONTROL_NODE, json!({"metadata": {"labels": {"example.com/late": "yes"}}}));
    ns.wait_for("Pod", "s-0", |leader| has_started(leader, "initContainerStatuses", 1));
    let arrival = Instant::now();
    for pod in pods {
        ns.wait_for("Pod", pod, |pod| has_started(pod, "containerStatuses", 0));
    }
    println!("all were reported as started {:.1?} after the last was reported as present", arrival.elapsed());

    // A replacement pod only needs the other members to be present.
    let old = ns.get("Pod", "s-0-2");
    ns.delete("Pod", "s-0-2");
    ns.wait_for("Pod", "s-0-2", |new| uid(new) != uid(&old) && has_started(new, "containerStatuses", 0));
}

#[test]
fn a_main_image_that_cannot_be_pulled_holds_the_others_back() {
    let ns = Sandbox::restricted("wait-image");
    let mut absent = waiting("group", SLEEP);
    absent["spec"]["containers"][0]["image"] = "localhost/absent:1".into();
    absent["spec"]["containers"][0]["imagePullPolicy"] = "Never".into();
    ns.create_service("s");
    ns.create_leaders("s", 1, 2, waiting("group", SLEEP));
    ns.create_workers("s-0", absent);
    ns.wait_log("s-0", "rollcall-agent", "s-0-1: ErrImageNeverPull");
    assert_held(&ns, &["s-0"]);
}

#[test]
fn no_pod_starts_while_the_heads_name_resolves_to_its_predecessor() {
    let ns = Sandbox::restricted("wait-predecessor");
    let server = &["httpd", "-f", "-p", "8080"];
    ns.create_service("s");
    let labels = objects::prefixed(json!({"name": "s"}));
    let named_as_head =
        json!({"kind": "Pod", "metadata": {"name": "old"}, "spec": {"hostname": "s-0", "subdomain": "s"}});
    ns.create(&merged(template(IMAGE, server, json!({})), named_as_head));
    // Add the label after creation, because admission would treat a pod with this label as a member.
    ns.patch("Pod", "old", json!({"metadata": {"labels": labels}}));
    let old_ip = text(&ns.running("old")["status"]["podIP"]).to_owned();

    ns.create_leaders("s", 1, 3, waiting("none", server));
    ns.create_workers("s-0", waiting("group", SLEEP));
    ns.wait("Pod", "s-0-2");
    // One worker uses each kind of `wait-for`.
    let by_port = json!({"metadata": {"annotations": {"rollcall.dev/wait-for": "head:8080"}}});
    let on_delete = json!({"type": "OnDelete", "rollingUpdate": null});
    ns.patch("StatefulSet", "s-0", json!({"spec": {"template": by_port, "updateStrategy": on_delete}}));
    ns.delete("Pod", "s-0-2");
    ns.wait_for("Pod", "s-0-2", |pod| pod["metadata"]["annotations"]["rollcall.dev/wait-for"] == "head:8080");

    let workers = ["s-0-1", "s-0-2"];
    for worker in workers {
        ns.wait_log(worker, "rollcall-agent", &format!("it still resolves to {old_ip}"));
    }
    assert_held(&ns, &workers);
    ns.delete("Pod", "old");
    for worker in workers {
        ns.running(worker);
    }
}

#[test]
fn workers_are_held_until_the_heads_port_listens() {
    let ns = Sandbox::restricted("wait-port");
    ns.create(&job("j", 3, waiting("head:8080", SLEEP)));
    let [head, first, second] = ["j-0", "j-1", "j-2"].map(|host| name(&ns.pod_at(host)).to_owned());
    ns.running(&head);
    for worker in [&first, &second] {
        ns.wait_log(
            worker,
            "rollcall-agent",
            "j-0.j.wait-port, to accept a connection on port 8080: connection refused",
        );
    }
    assert_held(&ns, &[&first, &second]);

    ns.exec(&head, &["httpd", "-p", "8080"], "").success();
    for worker in [&first, &second] {
        ns.running(worker);
    }
}

#[test]
fn a_leader_starts_although_only_its_workers_template_says_who_the_head_is() {
    let ns = Sandbox::restricted("wait-two-heads");
    let ranked = json!({"rollcall.dev/frameworks": "torch", "rollcall.dev/ranks": "workers"});
    ns.create_service("s");
    ns.create_leaders("s", 1, 2, waiting("group", SLEEP));
    ns.create_workers("s-0", merged(waiting("group", SLEEP), json!({"metadata": {"annotations": ranked}})));
    for pod in ["s-0", "s-0-1"] {
        ns.running(pod);
    }
}

#[test]
fn a_timeout_frees_the_node_of_one_of_two_jobs_that_each_fit_by_half() {
    let ns = Sandbox::restricted("wait-timeout");
    let viewer = ns.user_with("view");
    let seats = json!({"example.com/seat": "2"});
    API.cluster().patch(
        "Node",
        &format!("{CONTROL_NODE}/status"),
        json!({"status": {"capacity": seats, "allocatable": seats}}),
    );
    let gated = json!({"schedulingGates": [{"name": "test"}], "topologySpreadConstraints": null});
    let pod = objects::with_limits(
        merged(waiting("group", &["true"]), json!({"spec": gated})),
        json!({"example.com/seat": 1}),
    );
    let impatient = merged(pod.clone(), json!({"metadata": {"annotations": {"rollcall.dev/wait-timeout": "10s"}}}));
    ns.create(&job("patient", 2, pod));
    ns.create(&merged(job("impatient", 2, impatient), json!({"spec": {"backoffLimit": 0}})));
    let pods = ["patient-0", "impatient-0", "patient-1", "impatient-1"].map(|host| ns.pod_at(host));
    for (position, pod) in pods.iter().enumerate() {
        // The last pod may already have been deleted, because its Job failed.
        let _ = ns.try_patch("Pod", name(pod), json!({"spec": {"schedulingGates": null}}));
        if position < 2 {
            ns.wait_for("Pod", name(pod), |pod| pod["spec"]["nodeName"].is_string());
        }
    }

    assert!(!ns.job_outcome("impatient"));
    wait_status(
        &viewer,
        &["job/impatient"],
        1,
        &["failed", "First cause: impatient-0", "gave up after 10s, waiting for"],
    );
    assert!(ns.job_outcome("patient"));
}

#[test]
fn a_launcher_whose_service_account_was_recreated_is_replaced() {
    let ns = Sandbox::restricted("wait-token");
    let never_ready = objects::unscheduled(json!({}));
    ns.create(&merged(
        mpijob("j", 1),
        json!({"spec": {"workerTemplate": merged(template(IMAGE, SLEEP, json!({})), never_ready)}}),
    ));
    ns.wait("ConfigMap", "j-config");
    let script = "if [ $ROLLCALL_NODE_RANK = 0 ]; then /etc/mpi/kubexec.sh j-1 echo reached; fi; exec sleep infinity";
    ns.create(&job("j", 2, template(IMAGE, &["sh", "-c", script], json!({"rollcall.dev/frameworks": "mpi"}))));
    let first = name(&ns.pod_at("j-0")).to_owned();
    ns.wait_log(&first, "rollcall-agent", "waiting for");

    ns.delete("MPIJob", "j");
    ns.wait_log(&first, "rollcall-agent", "the API server refuses this pod's token");
    ns.wait_for("Pod", &first, |pod| pod["status"]["phase"] == "Failed");
    ns.wait_log(name(&ns.pod_at("j-0")), "main", "reached");
}
