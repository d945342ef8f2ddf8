//! High availability of the Rollcall Deployment, and the cluster's behaviour during an outage.

use super::{assert_alone, load::*};
use crate::{support::objects::*, template, *};

fn replicas() -> Vec<Value> {
    API.within(SYSTEM).list("Pod", "")
}

#[test]
fn no_pod_creation_fails_during_certificate_rotation_and_a_rolling_restart() {
    let ns = Sandbox::restricted("rolling");
    let is_ready = |pod: &Value| {
        pod["status"]["containerStatuses"][0]["ready"] == true && pod["metadata"]["deletionTimestamp"].is_null()
    };
    let before = until("two ready replicas", replicas, |pods| pods.len() == 2 && pods.iter().all(is_ready));
    under_load(&ns, Pods::Mutated, || {
        new_certificate();
        make("deploy");
        let expected = shell("openssl x509 -in manifests/overlays/own-certs/certs/tls.crt -noout -fingerprint");
        for replica in &before {
            // Updating the pod makes the kubelet refresh the Secret volume now, instead of within a minute.
            API.within(SYSTEM).patch(
                "Pod",
                name(replica),
                json!({"metadata": {"annotations": {"example.com/refresh": expected}}}),
            );
            let connect = format!(
                "openssl s_client -connect {}:9443 </dev/null | openssl x509 -noout -fingerprint",
                text(&replica["status"]["podIP"])
            );
            until_eq(|| shell(&connect), expected.as_str());
        }
        let state =
            |pods: &[Value]| pods.iter().map(|pod| pod["status"]["containerStatuses"].clone()).collect::<Vec<_>>();
        assert_eq!(state(&replicas()), state(&before), "the certificate must be reloaded without a restart");

        API.within(SYSTEM).kubectl(&["rollout", "restart", "deployment/rollcall"], "").success();
        for replica in &before {
            API.within(SYSTEM).wait_gone("Pod", name(replica));
        }
    });
    assert_eq!(replicas().len(), 2);
}

#[test]
fn with_no_replicas_unrelated_pods_can_be_created_and_group_pods_can_be_deleted() {
    assert_alone();
    let ns = Sandbox::restricted("outage");
    let restricted = json!({"spec": template(IMAGE, SLEEP, json!({}))["spec"]});
    let member = |index: u32| merged(pod(index, 3, json!({})), restricted.clone());
    ns.create(&merged(member(1), json!({"metadata": {"finalizers": ["example.com/hold"]}})));
    API.within(SYSTEM).patch("Deployment", "rollcall", json!({"spec": {"replicas": 0}}));
    until_eq(|| replicas().len(), 0);

    assert_has(&ns.try_create(&member(2)).unwrap_err(), &["failed calling webhook"]);
    ns.create(&merged(restricted.clone(), json!({"kind": "Pod", "metadata": {"name": "ordinary"}})));
    ns.running("ordinary");
    let job = |annotations: Value| batch::job("job", 2, template(IMAGE, &["true"], annotations));
    assert_has(&ns.try_create(&job(json!({"rollcall.dev/slots": "1"}))).unwrap_err(), &["failed calling webhook"]);
    ns.create(&merged(job(json!({})), json!({"spec": {"template": {"metadata": null}}})));
    assert!(ns.job_outcome("job"));
    ns.delete("Pod", "chat-0-1");
    ns.patch("Pod", "chat-0-1", json!({"metadata": {"finalizers": null}}));
    ns.wait_gone("Pod", "chat-0-1");

    make("deploy");
    assert_eq!(label(&ns.create(&member(2)), "worker-index"), "2");
}

#[test]
fn one_replica_keeps_serving_while_each_new_leader_is_killed() {
    assert_alone();
    let system = API.within(SYSTEM);
    let is_serving = |pod: &Value| {
        let url = format!("http://{}:8081/readyz", text(&pod["status"]["podIP"]));
        try_shell(&format!("curl --silent --fail --noproxy '*' --max-time 10 {url}")).code == Some(0)
    };
    let holder = || text(&system.get("Lease", "rollcall")["spec"]["holderIdentity"]).to_owned();
    let two_replicas = || until("two replicas", replicas, |pods| pods.len() == 2 && pods.iter().all(is_serving));
    let pods = two_replicas();

    // The Lease's holder identity is the pod's name followed by a per-process suffix.
    let mut last = String::new();
    let mut kill_next_leader = || {
        let current_holder = || {
            assert!(pods.iter().any(is_serving), "no replica is serving");
            holder()
        };
        last = until("a new leader", current_holder, |holder| {
            *holder != last && pods.iter().any(|pod| holder.starts_with(name(pod)))
        });
        let leader = system.get("Pod", last.split('_').next().unwrap());
        let container =
            text(&leader["status"]["containerStatuses"][0]["containerID"]).trim_start_matches("containerd://");
        shell(&format!("ctr -a {CONTROL_NODE}/containerd.sock -n k8s.io tasks kill --signal KILL {container}"));
        name(&leader).to_owned()
    };
    let killed = [(); 3].map(|()| kill_next_leader());

    // The first kill causes a normal failover. After the second, only the killed pod keeps trying to become the leader.
    assert_eq!(killed[1], killed[2]);
    let survivor = pods.iter().find(|pod| name(pod) != killed[2]).unwrap();
    let log = || system.kubectl(&["logs", name(survivor)], "").success();
    until("the surviving replica to stop competing for the Lease", log, |log| log.contains("leaders keep dying"));
    assert!(is_serving(survivor));
    wait_until_admitting(&API);

    // Save the next test from waiting for the restart back-off and for the Lease to expire.
    system.delete("Pod", &killed[2]);
    system.patch("Lease", "rollcall", json!({"spec": {"holderIdentity": null}}));
    system.wait_gone("Pod", &killed[2]);
    two_replicas();
}
