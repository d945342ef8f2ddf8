//! Manifests that were written without Rollcall: each works with the annotations alone, or is told what to change.

use crate::{
    mistakes::{assert_found, assert_quiet},
    restart_rules::{admitted_pod, container, running, supervised, webhook, with_device},
    support::{batch::*, objects::*, *},
};
use serde_json::{Value, json};
use std::process::Command;

const FRAMEWORKS: &str = "rollcall.dev/frameworks";

fn fixture(name: &str) -> String {
    std::fs::read_to_string(project(&format!("tests/fixtures/adoption/{name}.yaml"))).unwrap()
}

/// The main container of each pod that preview prints.
fn main_containers(input: &str) -> Vec<Value> {
    let pods: Value = serde_json::from_str(&preview(&["-o", "json", "-"], input).stdout).unwrap();
    list(&pods["items"]).iter().map(|pod| pod["spec"]["containers"][0].clone()).collect()
}

/// A supervised Job with these frameworks, and these fields in its container and its pod spec.
fn with_main(frameworks: &str, main: Value, spec: Value) -> Value {
    supervised(json!({FRAMEWORKS: frameworks}), merged(json!({"containers": [container("main", main)]}), spec))
}

#[test]
fn a_script_that_hides_a_crash_gets_a_warning() {
    let hiding = fixture("status-swallowed");
    assert_found(&hiding, "warning", &["containers[0]", "exit with 0 after torchrun"]);
    assert_found(&hiding.replace("restart: group", "restart: none"), "warning", &["exit with 0"]);
    assert_quiet(&hiding.replace("restart: group", "restart: group\n        rollcall.dev/trust-exit-code: 'true'"));
    assert_quiet(&fixture("status-swallowed.ok"));
    assert_found(&running("group", "torchrun --no-python bash w.sh; date"), "warning", &["after torchrun"]);

    for script in [
        "torchrun t.py 2>&1 | tee /dev/null",
        "set -e; torchrun t.py | tee /dev/null",
        "set -o pipefail; torchrun t.py | tee /dev/null; echo done",
        "set -e; torchrun t.py && echo trained; echo done",
        "set -e; set +e; torchrun t.py; date",
        "set -e; torchrun t.py || echo failed",
        "torchrun t.py & wait",
        "if true; then torchrun t.py; else sleep 0; fi; exit 0",
        "nsys profile torchrun t.py; echo done",
        "cat /dev/null env.sh; python t.py; echo done",
        "python -c 'import jax'\nsleep 0",
        "bash train.sh; echo done",
        "torchrun t.py; exit_code=$?; echo $exit_code; exit $exit_code",
        "torchrun t.py || exit; echo done",
        "torchrun t.py && echo done",
        "set -euo pipefail; torchrun t.py | tee /dev/null; echo done",
        "torchrun t.py | tee /dev/null; exit ${PIPESTATUS[0]}",
        "torchrun t.py & wait $!",
        "exec torchrun t.py; echo done",
        "if ! torchrun t.py; then exit 1; fi; echo done",
        "trap 'exit 1' ERR; torchrun t.py; echo done",
        "torchrun t.py; test -f model.pt",
        "set -e; python t.py; python notify.py || true",
        "python --version; echo starting; torchrun t.py",
        "ray start --head; python t.py",
        "cat >/dev/null <<END\nexit 1\nEND\ntorchrun t.py\necho done",
        "cat >/dev/null <<END\ntorchrun t.py\necho done\nEND\ntorchrun t.py",
        "torchrun t.py; echo \"exited with $?\"",
        "torchrun t.py; code=$?; echo \"exited with $code\"",
        "torchrun t.py; code=$?; echo \"exited with $code\"; (exit $code)",
        "finish() { exit $code; }; torchrun t.py; code=$?; echo done; finish",
        "torchrun t.py || exit 0",
        "set -e; { date; torchrun t.py; } 2>&1 | tee /dev/null",
        "set -eo pipefail; { date; torchrun t.py; } 2>&1 | tee /dev/null",
        "set -e; if true; then torchrun t.py; fi; { date; } | tee /dev/null",
        "torchrun t.py; if [ -f model.pt ]; then cp model.pt out; fi",
        "torchrun t.py; if [ ! -f model.pt ]; then exit 1; fi",
        "die() { exit 1; }; torchrun t.py; if [ ! -f model.pt ]; then die; fi",
    ] {
        // Bash decides, with programs that always fail.
        let failing = tempfile::tempdir().unwrap();
        for program in ["torchrun", "python", "nsys", "bash", "ray"] {
            std::os::unix::fs::symlink("/bin/false", failing.path().join(program)).unwrap();
        }
        let path = format!("{}:/usr/bin:/bin", failing.path().display());
        let output = Command::new("/bin/bash").args(["-c", script]).env("PATH", path).output().unwrap();
        let input = running("group", script);
        if output.status.success() { assert_found(&input, "warning", &["exit with 0"]) } else { assert_quiet(&input) }
    }
    for never_exits in [
        "torchrun t.py; sleep infinity",
        "torchrun t.py; tail -f /dev/null",
        "torchrun t.py; while true; do sleep 9; done",
    ] {
        assert_quiet(&running("group", never_exits));
    }
}

#[test]
fn a_loop_that_waits_for_another_pod_to_end_gets_a_warning() {
    assert_found(&fixture("workers-await-leaders-end"), "warning", &["while ping", "poll a port"]);
    for script in ["until ping -c1 head; do sleep 1; done; train", "while ! getent hosts head; do sleep 1; done; train"]
    {
        assert_quiet(&running("group", script));
    }
}

#[test]
fn a_host_file_that_grows_with_every_attempt_gets_a_warning() {
    let script = |setup: &str, add: &str| {
        format!(
            "{setup}; for h in a b; do echo $h {add} /tmp/hosts; done; cat /tmp/hosts; mpirun --hostfile /tmp/hosts t"
        )
    };
    for add in [">>", "| tee -a"] {
        assert_found(&running("group", &script("date", add)), "warning", &["appends to /tmp/hosts"]);
        assert_quiet(&running("containers", &script("date", add)));
        for setup in [": > /tmp/hosts", "rm -f /tmp/*", "truncate -s0 /tmp/hosts"] {
            assert_quiet(&running("group", &script(setup, add)));
        }
    }
}

/// These jobs are sound, and what once went wrong in them is the agent's or the controller's to prevent.
#[test]
fn a_job_that_needs_no_edit_is_admitted_without_a_warning_and_supervised() {
    let files = std::fs::read_dir(project("tests/fixtures/adoption/sound")).unwrap();
    let inputs = Vec::from_iter(files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()));
    assert_eq!(inputs.len(), 14);
    for input in &inputs {
        assert_quiet(input);
        assert_has(&main_containers(input)[0]["command"].to_string(), &["supervise"]);
    }
    let main = |name: &str| main_containers(&fixture(name)).remove(0);
    assert_has(&main("sound/shm-left-over")["command"].to_string(), &["--shared-memory=exclusive"]);
    assert_has(&main("sound/shell-cuts-grace")["command"].to_string(), &["--grace=20"]);
}

#[test]
fn a_rule_for_an_exit_code_that_torchrun_hides_gets_a_warning() {
    let hidden = fixture("exit-code-behind-torchrun");
    assert_found(&hidden, "warning", &["spec.podFailurePolicy", "42", "torchrun exits with 1", "per-slot"]);
    assert_found(&hidden.replace("operator: In", "operator: NotIn"), "warning", &["torchrun exits with 1"]);
    assert_quiet(&fixture("exit-code-behind-torchrun.ok"));
    for arrives in ["[1, 42]", "[137]", "[42], containerName: other"] {
        assert_quiet(&hidden.replace("[42]", arrives));
    }
    assert_quiet(&hidden.replace(r#"["torchrun", "train.py"]"#, r#"[sh, -c, "check || exit 42; torchrun train.py"]"#));
}

#[test]
fn restarts_that_no_backoff_limit_counts_get_a_warning() {
    let rules = json!([{"action": "Restart", "exitCodes": {"operator": "NotIn", "values": [0]}}]);
    for (main, field) in [
        (json!({"restartPolicy": "Never", "restartPolicyRules": rules}), "containers[0].restartPolicyRules:"),
        (json!({"restartPolicy": "OnFailure"}), "containers[0].restartPolicy:"),
    ] {
        let job = with_main("env", main, json!({"restartPolicy": "Never"}));
        assert_found(&job.to_string(), "warning", &[field, "backoffLimit", "activeDeadlineSeconds"]);
        assert_quiet(&merged(job, json!({"spec": {"activeDeadlineSeconds": 600, "backoffLimit": 0}})).to_string());
    }
}

#[test]
fn on_failure_is_recommended_only_where_the_job_allows_it() {
    let containers = ["main", "upload"].map(|name| container(name, json!({})));
    let job = supervised(json!({}), json!({"restartPolicy": "Never", "containers": containers}));
    let policy = json!({"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]});
    for (spec, is_allowed) in
        [(json!({}), true), (json!({"podFailurePolicy": policy}), false), (json!({"backoffLimitPerIndex": 2}), false)]
    {
        let warnings = webhook().admit(&merged(job.clone(), json!({"spec": spec}))).warnings;
        assert_has(&warnings, &["containers[1]", "native sidecar"]);
        assert_eq!(warnings.contains("OnFailure"), is_allowed, "{warnings}");
    }
}

#[test]
fn a_job_set_of_separate_worlds_is_told_that_it_is_one_group() {
    assert_found(&fixture("replica-groups"), "error", &["a JobSet is one group", "separate Jobs", "LeaderWorkerSet"]);
}

#[test]
fn an_idle_server_with_a_silence_timeout_gets_a_warning() {
    assert_found(&fixture("idle-server-is-silent"), "warning", &["silence-timeout"]);
    assert_quiet(&fixture("idle-server-is-silent.ok"));
}

#[test]
fn torch_sets_the_variables_that_launch_scripts_default_to_one() {
    for name in ["nodes-default-to-one", "nodes-default-to-one.ok"] {
        assert_quiet(&fixture(name));
    }
    let main = &main_containers(&fixture("nodes-default-to-one"))[1];
    assert_eq!(["NNODES", "NODE_RANK", "NPROC_PER_NODE"].map(|name| env(main, name).unwrap()), ["2", "1", "1"]);

    let processes = |main: Value| {
        let pod = admitted_pod(&with_main("torch", main, json!({})));
        env(&pod["spec"]["containers"][0], "NPROC_PER_NODE").unwrap().to_owned()
    };
    assert_eq!(processes(json!({"resources": {"limits": {"nvidia.com/gpu": 8}}})), "8");
    assert_eq!(processes(json!({"env": [{"name": "PET_NPROC_PER_NODE", "value": "4"}]})), "4");
    assert_eq!(processes(json!({"env": [{"name": "NPROC_PER_NODE", "value": "3"}]})), "3");
}

#[test]
fn on_the_host_network_pods_advertise_their_address_and_the_head_reserves_its_ports() {
    let input = fixture("c10d-on-host-network");
    assert_quiet(&input);
    assert_quiet(&fixture("c10d-on-host-network.ok"));
    let local_address =
        |main: &Value| list(&main["env"]).iter().find(|found| found["name"] == "PET_LOCAL_ADDR").cloned();
    let ports =
        |main: &Value| Vec::from_iter(list(&main["ports"]).iter().map(|port| port["containerPort"].to_string()));

    let pods = main_containers(&input);
    for main in &pods {
        assert_eq!(local_address(main).unwrap()["valueFrom"]["fieldRef"]["fieldPath"], "status.podIP");
    }
    assert_eq!(ports(&pods[0]), ["29499", "29500"]);
    assert!(ports(&pods[1]).is_empty());

    let declared = main_containers(&format!("{}\n        ports: [{{containerPort: 29500}}]\n", input.trim_end()));
    assert_eq!(ports(&declared[0]), ["29500", "29499"]);
    let own_flag = main_containers(&input.replace("--rdzv-backend=c10d", "--master-port=6000"));
    assert_eq!(ports(&own_flag[0]), ["29499"]);
    for bypass in ["nodeName: node-1", "schedulerName: own"] {
        let bound = input.replace("hostNetwork: true", &format!("hostNetwork: true\n      {bypass}"));
        assert!(ports(&main_containers(&bound)[0]).is_empty(), "{bypass}");
    }
    let own_network = main_containers(&input.replace("hostNetwork: true", "hostNetwork: false"));
    assert_eq!((local_address(&own_network[0]), ports(&own_network[0])), (None, Vec::new()));
}

#[test]
fn init_containers_take_no_exclusive_cpus_and_keep_the_pod_guaranteed() {
    for (resources, limit, request) in [
        (json!({"limits": {"cpu": 8, "memory": "1Gi"}}), "7999m", None),
        (json!({"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "1000m"}}), "999m", Some("999m")),
        (json!({"limits": {"cpu": "1500m", "memory": "1Gi"}}), "1500m", None),
        (json!({"limits": {"cpu": "8", "memory": "1Gi"}, "requests": {"cpu": "4"}}), "8", Some("4")),
    ] {
        for annotations in [json!({}), json!({"rollcall.dev/restart": "none", "rollcall.dev/wait-for": "group"})] {
            let main = container("main", json!({"resources": resources}));
            let pod = admitted_pod(&supervised(annotations, json!({"containers": [main]})));
            assert!(!list(&pod["spec"]["initContainers"]).is_empty());
            for init in list(&pod["spec"]["initContainers"]) {
                let cpu = ["limits", "requests"].map(|field| init["resources"][field]["cpu"].as_str());
                assert_eq!(cpu, [Some(limit), request], "{resources}");
            }
        }
    }
}

#[test]
fn a_job_whose_name_starts_with_a_digit_gets_a_service() {
    let ns = ControlPlane::shared().api.namespace("digit");
    let _controller = ns.controller("group");
    ns.create(&job("7b-tune", 2, template(json!({FRAMEWORKS: "torch"}))));
    let service = ns.wait("Service", "j-7b-tune");
    assert_eq!(service["spec"]["selector"]["rollcall.dev/group"], "7b-tune");
    let pod = ns.pod_at("7b-tune-1");
    assert_eq!(pod["spec"]["subdomain"], "j-7b-tune");
    assert_has(env(&pod["spec"]["containers"][0], "MASTER_ADDR").unwrap(), &["7b-tune-0.j-7b-tune"]);
}

#[test]
fn accelerate_trains_on_cpus_beside_a_network_device() {
    for (device, expected) in [
        ("vpc.amazonaws.com/efa", Some("true")),
        ("rdma/hca_shared_devices_a", Some("true")),
        ("nvidia.com/mlnxnics", Some("true")),
        ("nvidia.com/gpu", None),
        ("example.com/unknown", None),
    ] {
        let pod = admitted_pod(&with_main("accelerate", with_device("main", device), json!({})));
        assert_eq!(env(&pod["spec"]["containers"][0], "ACCELERATE_USE_CPU"), expected, "{device}");
    }
}

#[test]
fn accelerate_on_several_machines_needs_its_rank_as_a_flag() {
    let job = |flags: &str| {
        let script = format!("accelerate launch --multi_gpu --num_machines 2 --num_processes 4 {flags} t.py");
        let main = json!({"command": ["sh", "-c", script], "resources": {"limits": {"nvidia.com/gpu": 2}}});
        with_main("torch", main, json!({})).to_string()
    };
    assert_found(&job("--main_process_ip $MASTER_ADDR"), "warning", &["no --machine_rank"]);
    assert_quiet(&job("--main_process_ip $MASTER_ADDR --machine_rank $NODE_RANK"));
    assert_quiet(&job("--config_file c.yaml"));
}

#[test]
fn strict_preview_fails_for_annotations_on_a_kind_that_it_does_not_know() {
    assert_found(&fixture("foreign-kind"), "warning", &["PyTorchJob", "Indexed Job", "TrainJob"]);
    let pod = template(json!({"rollcall.dev/restart": "group"}));
    let jobs = json!({"spec": {"replicatedJobs": [{"name": "node", "template": {"spec": {"template": pod}}}]}});
    for (api_version, kind, spec, advice) in [
        ("batch.volcano.sh/v1alpha1", "Job", json!({"tasks": [{"template": pod}]}), "batch/v1"),
        ("ray.io/v1", "RayJob", json!({"rayClusterSpec": {"headGroupSpec": {"template": pod}}}), "frameworks: ray"),
        ("batch/v1", "Jbo", json!({"template": pod}), "Indexed Job"),
        ("jobset.x-k8s.io/v1alpha2", "JobSets", jobs["spec"].clone(), "JobSet"),
        ("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", json!({"template": jobs}), "kubectl get jobset"),
        ("trainer.kubeflow.org/v1alpha1", "TrainingRuntime", json!({"template": pod}), "move it"),
    ] {
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "fit"}, "spec": spec});
        assert_found(&object.to_string(), "warning", &[kind, advice]);
        let without = object.to_string().replace("rollcall.dev", "example.com");
        assert_eq!(preview(&["--strict", "-"], without).code, Some(0));
    }
}

#[test]
fn strict_preview_fails_for_annotations_on_a_pod_without_a_job() {
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}});
    let annotated = merged(template(json!({"rollcall.dev/restart": "group"})), pod);
    assert_found(&annotated.to_string(), "warning", &["rollcall.dev/restart has no effect", "Indexed Job"]);
    assert_quiet(&preview(&["-o", "json", "-"], fixture("status-swallowed.ok")).stdout);
}

#[test]
fn preview_checks_the_job_inside_an_app_wrapper() {
    let job = merged(supervised(json!({}), json!({})), json!({"spec": {"backoffLimit": 0}}));
    let wrapper = json!({
        "apiVersion": "workload.codeflare.dev/v1beta2", "kind": "AppWrapper", "metadata": {"name": "w"},
        "spec": {"components": [{"template": job}]},
    });
    assert_found(&wrapper.to_string(), "warning", &["backoffLimit is 0"]);
}

#[test]
fn the_nodes_of_a_train_job_are_a_group_that_keeps_trainers_variables() {
    let input = fixture("trainer-jobset");
    assert_quiet(&input);
    let is_supervised = |main: &Value| main["command"].to_string().contains("supervise");
    let nodes = Vec::from_iter(main_containers(&input).into_iter().filter(is_supervised));
    assert_eq!(nodes.len(), 2);
    for node in &nodes {
        let values = ["PET_NPROC_PER_NODE", "MASTER_ADDR", "NNODES"].map(|name| env(node, name).unwrap());
        assert_eq!(values, ["auto", "tune-node-0-0.tune", "2"]);
    }
}
