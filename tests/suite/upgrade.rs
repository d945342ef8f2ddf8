//! Upgrade safety: the current binary takes over the objects that a release has stored. No pod template changes, no job runs
//! again, nothing is lost, and everything keeps working. `tests/fixtures/README.md` describes the recordings.

mod harm;
mod recovery;
mod scenes;

use crate::support::{jobs::*, *};
use harm::{assert_no_harm, workloads};
use recovery::*;
use scenes::*;
use serde_json::Value;
use std::{collections::BTreeMap, thread};

const CONFIG_HASH: &str = "rollcall.dev/config-hash";

/// Objects by kind, namespace and name.
type Objects = BTreeMap<String, Value>;

#[test]
fn objects_stored_by_ffc68f3_survive_the_upgrade() {
    upgrade_from("ffc68f3", &[RUNNING_MPIJOB, FINISHED_MPIJOB, GROUP, SPARK_HISTORY, PIPELINE]);
}

#[test]
fn objects_stored_by_6722665_survive_the_upgrade() {
    let scenes = [RUNNING_MPIJOB, FINISHED_MPIJOB, RETRIED_MPIJOB, RUNNING_JOB, WAITING_JOB, RUNNING_JOB_SET];
    upgrade_from("6722665", &scenes);
}

#[test]
fn objects_stored_by_90ba358_survive_the_upgrade() {
    let scenes =
        [SUPERVISED_JOB, SUPERVISED_LWS, JOB_INCIDENTS, MPIJOB_INCIDENT, HEAD_PORT, RESTARTED_JOB_SET, PIPELINE];
    upgrade_from("90ba358", &scenes);
}

fn upgrade_from(release: &str, scenes: &[Scene]) {
    let recorded = recording(release, scenes);
    let plane = ControlPlane::start_from(&recorded);
    let api = &plane.api;
    let stored = || by_name(scenes.iter().flat_map(|scene| api.stored_in(scene.namespace)));

    // Reading the objects back adds the defaults of the current Kubernetes and CRDs, which are not Rollcall's changes.
    let before = stored();
    assert_eq!(Vec::from_iter(before.keys()), Vec::from_iter(by_name(recorded.clone()).keys()));
    for (name, object) in by_name(recorded) {
        assert_eq!(uid(&before[&name]), uid(&object), "{name} was not restored");
    }

    // An upgrade also brings a new image for the agent.
    let rollcall = api.all_controllers("localhost/rollcall:newer");
    for scene in scenes {
        wait_until_reconciled(api, &rollcall, scene);
    }
    assert_no_harm(&before, &stored());
    assert_eq!(deletions_by_rollcall(api), [""; 0]);

    for_each_concurrently(api, scenes, |scene, ns| {
        (scene.check_rbac)(ns);
        (scene.check_edit)(ns);
        (scene.check_rbac)(ns);
    });
    assert_no_harm(&workloads(&before), &workloads(&stored()));

    for_each_concurrently(api, scenes, |scene, ns| (scene.check_lifecycle)(ns, &before));
}

/// Kubernetes pauses for 10 s before it replaces a Job's pod, so the scenes do not wait for each other.
fn for_each_concurrently(api: &Api, scenes: &[Scene], step: impl Fn(&Scene, &Namespace) + Sync) {
    thread::scope(|scope| {
        for scene in scenes {
            let thread = thread::Builder::new().name(scene.namespace.to_owned());
            thread.spawn_scoped(scope, || step(scene, &api.within(scene.namespace))).unwrap();
        }
    });
}

fn recording(release: &str, scenes: &[Scene]) -> Vec<Value> {
    scenes.iter().flat_map(|scene| load(&format!("tests/fixtures/{release}/{}.yaml", scene.namespace))).collect()
}

fn by_name(objects: impl IntoIterator<Item = Value>) -> Objects {
    let full_name = |object: &Value| {
        format!("{} {}/{}", text(&object["kind"]), text(&object["metadata"]["namespace"]), name(object))
    };
    objects.into_iter().map(|object| (full_name(&object), object)).collect()
}

/// Waits until the scene's controller has reconciled, and reconciling the recorded objects writes nothing more.
fn wait_until_reconciled(api: &Api, rollcall: &Rollcall, scene: &Scene) {
    let Scene { controller, root: (kind, root), .. } = *scene;
    let reconciles = || rollcall.metric(&["rollcall_reconciles_total", &format!("\"{controller}\"")]);
    until(&format!("the {controller} controller to reconcile"), reconciles, |count| *count > 0.0);
    if kind == "ClusterPipeline" {
        rollcall.assert_no_more_writes(&api.cluster(), kind, root);
        api.cluster().wait_state(kind, root, "Ready");
    } else {
        rollcall.assert_no_more_writes(&api.within(scene.namespace), kind, root);
    }
}

fn deletions_by_rollcall(api: &Api) -> Vec<String> {
    let requests = api.requests();
    let is_deletion =
        |request: &&Value| request["user"]["username"] == ROLLCALL_USER && text(&request["verb"]).starts_with("delete");
    requests.iter().filter(is_deletion).map(|request| text(&request["requestURI"]).to_owned()).collect()
}
