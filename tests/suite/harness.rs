//! The helpers in `tests/support` whose bugs would let other tests pass wrongly.

use crate::support::{objects::*, *};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

/// Many tests rely on `wait_exec_allowed` to notice a Role that still names a deleted pod.
#[test]
fn the_rbac_check_sees_exec_permission_for_a_pod_that_does_not_exist() {
    let ns = ControlPlane::shared().api.namespace("probe");
    let rule = json!({"apiGroups": [""], "resources": ["pods/exec"], "verbs": ["get"], "resourceNames": ["gone"]});
    ns.create(&json!({"kind": "Role", "metadata": {"name": "stale"}, "rules": [rule]}));
    ns.bind("stale", "Role", "default");
    ns.wait_exec_allowed("default", &["gone"]);
}

/// A changed start time would look like a restarted container.
#[test]
fn a_pod_that_is_run_twice_keeps_its_start_time() {
    let ns = ControlPlane::shared().api.namespace("run-twice");
    let init_containers =
        json!([{"name": "once", "image": IMAGE}, {"name": "sidecar", "image": IMAGE, "restartPolicy": "Always"}]);
    let pod = json!({"kind": "Pod", "metadata": {"name": "p"}, "spec": {"initContainers": init_containers}});
    ns.create(&merged(template(json!({})), pod));
    let first = ns.try_run_pod("p", "10.0.0.1").unwrap()["status"].take();
    let started_at = &first["containerStatuses"][0]["state"]["running"]["startedAt"];
    assert_eq!(first["initContainerStatuses"][0]["state"]["terminated"]["exitCode"], 0);
    assert_eq!(first["initContainerStatuses"][1]["state"]["running"]["startedAt"], *started_at);

    let started_at: Timestamp = text(started_at).parse().unwrap();
    until("the next second", Timestamp::now, |now| now.as_second() > started_at.as_second());
    let second = ns.try_run_pod("p", "10.0.0.1").unwrap()["status"].take();
    for statuses in ["containerStatuses", "initContainerStatuses"] {
        assert_eq!(second[statuses], first[statuses]);
    }
}
