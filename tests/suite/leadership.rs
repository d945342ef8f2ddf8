//! Leader election: which replica reconciles, and that admission never depends on the election.

use crate::support::{jobs::*, objects::*, *};
use rustix::process::Signal;
use serde_json::{Value, json};

/// Asserts that the server is ready, and patches an ordinary pod.
fn assert_admits(server: &Rollcall) {
    assert!(server.mutate(&pod(1, 2, json!({}))).patched);
    assert_eq!(server.get_admin("/readyz").0, 200);
}

/// A namespace in which replicas may run the MPIJob controller, and hold the Lease.
fn with_lease_permissions(namespace: &str) -> Namespace {
    let ns = ControlPlane::shared().api.namespace(namespace);
    ns.authorize("mpijob");
    for object in
        load("manifests/components/controllers/rbac.yaml").iter().filter(|found| name(found) == "rollcall-lease")
    {
        ns.create(&serde_json::from_str(&object.to_string().replace("rollcall-system", &ns.name)).unwrap());
    }
    ns
}

#[test]
fn when_leaders_crash_loop_a_running_replica_leaves_the_lease_to_a_new_one() {
    let ns = with_lease_permissions("dying-leaders");
    let replica = || {
        let args = ["--controllers=mpijob", "--leader-elect", "--watch-namespace=dying-leaders"];
        serve_with(&ns.kubeconfig(&ns.api.url), &args)
    };
    let at = |millis: usize| format!("2026-01-01T00:00:{:02}.{:03}000Z", millis / 1000, millis % 1000);
    // The Lease's holder has taken over from a lost leader, and lives only until the witness has seen it renew the
    // Lease.
    let metadata = json!({"name": "rollcall", "annotations": {"rollcall.dev/lost-leaders": "1"}});
    ns.create(
        &json!({"kind": "Lease", "metadata": metadata, "spec": {"holderIdentity": "doomed", "acquireTime": at(0)}}),
    );
    let witness = replica();
    let mut renewals = 1..;
    let reads = || {
        ns.patch("Lease", "rollcall", json!({"spec": {"renewTime": at(renewals.next().unwrap())}}));
        let is_read = |request: &&Value| {
            request["objectRef"]["resource"] == "leases" && request["objectRef"]["namespace"] == ns.name
        };
        ns.api.requests().iter().filter(is_read).count()
    };
    until("two reads of the Lease", reads, |reads| *reads >= 2);

    witness.process.logs("leaders keep dying");
    let restarted = replica();
    restarted.process.logs("leading");
    assert_eq!(ns.get("Lease", "rollcall")["metadata"]["annotations"]["rollcall.dev/lost-leaders"], "2");
    assert_eq!(witness.metric(&["rollcall_leader"]), 0.0);
    assert_admits(&witness);

    // A leader that shuts down gracefully resets the count of lost leaders.
    restarted.process.signal(Signal::TERM);
    witness.process.logs("leading");
    assert_eq!(ns.get("Lease", "rollcall")["metadata"]["annotations"]["rollcall.dev/lost-leaders"], "0");
}

#[test]
fn one_replica_reconciles_and_another_takes_over_after_a_partition_or_a_kill() {
    let ns = with_lease_permissions("leaders");
    let replica = |url: &str| {
        serve_with(&ns.kubeconfig(url), &["--controllers=mpijob", "--leader-elect", "--watch-namespace=leaders"])
    };
    let leads = |replica: &Rollcall| replica.metric(&["rollcall_leader"]) == 1.0;
    let reconciles = |replica: &Rollcall| replica.metric(&["rollcall_reconciles_total"]);
    let assert_some_replica_reconciles = |job: &str| {
        ns.create(&mpijob(job, 1));
        ns.wait_state("MPIJob", job, "Waiting");
    };

    let relay = Relay::to(&ns.api.url);
    let mut first = replica(&relay.url);
    first.process.logs("leading");
    let second = replica(&ns.api.url);
    assert_some_replica_reconciles("a");
    assert!(!leads(&second));
    assert_eq!(reconciles(&second), 0.0);

    // A network partition separates the leader from the API server.
    relay.partition();
    second.process.logs("leading");
    assert!(!leads(&first), "the old leader must stop before the new one starts");
    assert_admits(&first);
    relay.heal();
    let before = reconciles(&first);
    assert_some_replica_reconciles("b");
    assert_eq!(reconciles(&first), before);

    // The leader is killed.
    drop(second);
    assert_some_replica_reconciles("c");
    assert!(leads(&first));

    // The leader gets SIGTERM, and releases the Lease.
    first.process.signal(Signal::TERM);
    assert!(first.process.exit().success());
    assert!(ns.get("Lease", "rollcall")["spec"]["holderIdentity"].is_null());
}

#[test]
fn admission_serves_while_the_controllers_cannot_and_the_log_says_why() {
    let without_cluster = Rollcall::start(&["--controllers=mpijob,group"]);
    without_cluster.process.logs("waiting for a cluster");
    assert_admits(&without_cluster);

    let ns = ControlPlane::shared().api.namespace("forbidden");
    ns.authorize("group");
    let server =
        serve_with(&ns.kubeconfig(&ns.api.url), &["--controllers=mpijob,group", "--watch-namespace=forbidden,default"]);
    server.process.logs("cannot watch MPIJob: Rollcall lacks the RBAC permission");
    assert_admits(&server);
    // This engine is blocked neither by the other controller nor by the other namespace.
    ns.create_leaders("s", 1, 1, template(json!({"rollcall.dev/frameworks": "mpi"})));
    ns.wait("ConfigMap", "s-0-config");
}
