//! Admission of `rollcall.dev/processes: per-slot` and `rollcall.dev/trust-exit-code`.

use crate::{
    mistakes::{assert_found, assert_quiet},
    support::{batch::*, *},
};
use serde_json::{Value, json};

fn trainer(command: &[&str], annotations: Value) -> Value {
    let own = json!({"rollcall.dev/restart": "group", "rollcall.dev/processes": "per-slot", "rollcall.dev/slots": "4"});
    let main = json!({"name": "main", "image": objects::IMAGE, "command": command});
    json!({
        "metadata": {"annotations": merged(own, annotations)},
        "spec": {"restartPolicy": "OnFailure", "containers": [main]},
    })
}

fn running(command: &[&str]) -> String {
    job("j", 3, trainer(command, json!({}))).to_string()
}

/// The flags of the supervisor in each pod that are about its ranks and its exit code.
fn flags(annotations: Value) -> Vec<String> {
    let webhook = &ControlPlane::shared().webhook;
    let job = webhook.mutate(&job("j", 3, trainer(&["python", "train.py"], annotations))).accepts();
    let of_pod = |pod: &Value| {
        let pod = webhook.mutate(pod).accepts();
        let is_wanted = |flag: &&str| ["--slots", "--node", "--trust"].iter().any(|start| flag.starts_with(start));
        Vec::from_iter(list(&pod["spec"]["containers"][0]["command"]).iter().map(text).filter(is_wanted)).join(" ")
    };
    pods_of(&job).iter().map(of_pod).collect()
}

#[test]
fn every_pod_with_a_rank_is_told_its_slots_and_its_position() {
    assert_eq!(flags(json!({})), [0, 1, 2].map(|rank| format!("--slots=4 --node-rank={rank} --nodes=3")));
    let workers = ["", "--slots=4 --node-rank=0 --nodes=2", "--slots=4 --node-rank=1 --nodes=2"];
    assert_eq!(flags(json!({"rollcall.dev/ranks": "workers"})), workers);
    let trusted = json!({"rollcall.dev/processes": "per-pod", "rollcall.dev/trust-exit-code": "true"});
    assert_eq!(flags(trusted), ["--trust-exit-code"; 3]);
}

#[test]
fn a_training_script_needs_no_launcher_and_may_have_none() {
    assert_quiet(&running(&["python", "train.py"]));
    assert_quiet(&running(&["sh", "-c", "exec python train.py --shard $RANK --shards ${WORLD_SIZE}"]));
    for command in [
        &["torchrun", "train.py"][..],
        &["python", "-m", "torch.distributed.run", "train.py"],
        &["bash", "-c", "set -e; cd /app; accelerate launch train.py"],
        &["deepspeed", "train.py"],
        &["mpirun", "python", "train.py"],
    ] {
        assert_found(&running(command), "error", &["once for each slot", "rollcall.dev/processes"]);
    }
}

#[test]
fn a_rank_variable_that_the_kubelet_cannot_expand_gets_a_warning() {
    assert_found(&running(&["python", "train.py", "--gpu=$(LOCAL_RANK)"]), "warning", &["$(LOCAL_RANK)", "per-slot"]);
}

#[test]
fn templates_must_number_their_ranks_alike() {
    let with = |other: Value| {
        let part = |name: &str, annotations| replicated(name, 1, 1, trainer(&["python", "train.py"], annotations));
        job_set("s", &[part("a", json!({})), part("b", other)]).to_string()
    };
    assert_quiet(&with(json!({})));
    assert_found(&with(json!({"rollcall.dev/slots": "2"})), "error", &["rollcall.dev/slots", "must be the same"]);
    let per_pod = json!({"rollcall.dev/processes": "per-pod", "rollcall.dev/frameworks": "torch"});
    assert_found(&with(per_pod), "error", &["rollcall.dev/processes", "must be the same"]);
}
