//! `restart` on manifests as people write them: the supervisor's flags, the main container, backoff limits and scripts.

use crate::{
    mistakes::{assert_found, assert_quiet},
    support::{batch::*, jobs::*, objects::*, *},
};
use serde_json::{Value, json};
use std::{os::unix::process::CommandExt, process::Command};

const RESTART: &str = "rollcall.dev/restart";
const MAIN: &str = "kubectl.kubernetes.io/default-container";

pub fn webhook() -> &'static Rollcall {
    &ControlPlane::shared().webhook
}

fn fixture(name: &str) -> String {
    std::fs::read_to_string(project(&format!("tests/fixtures/restart/{name}.yaml"))).unwrap()
}

pub fn container(name: &str, fields: Value) -> Value {
    merged(json!({"name": name, "image": IMAGE, "command": ["train"]}), fields)
}

pub fn with_device(name: &str, device: &str) -> Value {
    container(name, json!({"resources": {"limits": {device: 1}}}))
}

/// A Job of two pods under `restart: group`, with further `annotations`, and these fields in its pod spec.
pub fn supervised(annotations: Value, spec: Value) -> Value {
    let spec = merged(json!({"restartPolicy": "OnFailure", "containers": [container("main", json!({}))]}), spec);
    job("j", 2, merged(template(merged(json!({RESTART: "group"}), annotations)), json!({"spec": spec})))
}

pub fn admitted_pod(job: &Value) -> Value {
    webhook().mutate(&pods_of(&webhook().mutate(job).accepts())[1]).accepts()
}

fn previewed_pod(name: &str) -> Value {
    let pods: Value = serde_json::from_str(&preview(&["-o", "json", "-"], fixture(name)).stdout).unwrap();
    pods["items"][0].clone()
}

/// The value of a flag of the supervisor in the pod's first container. Empty for a flag without a value.
fn flag<'a>(pod: &'a Value, name: &str) -> Option<&'a str> {
    let mut arguments = list(&pod["spec"]["containers"][0]["command"]).iter().map(text);
    arguments.find_map(|argument| Some(argument.strip_prefix("--")?.strip_prefix(name)?.trim_start_matches('=')))
}

#[test]
fn containers_restart_only_where_the_user_asks_and_the_restart_policy_allows() {
    let job = |mode: &str, policy: &str| supervised(json!({RESTART: mode}), json!({"restartPolicy": policy}));
    assert_eq!(flag(&admitted_pod(&job("group", "OnFailure")), "restart-container"), None);
    assert_eq!(flag(&admitted_pod(&job("containers", "OnFailure")), "restart-container"), Some(""));
    webhook().admit(&job("containers", "Never")).rejects(&["spec.template.spec.restartPolicy", "OnFailure"]);

    assert_quiet(&fixture("jobset-default-policy").replace("restart: group", "restart: containers"));
    assert_eq!(flag(&previewed_pod("jobset-default-policy"), "serves"), None);
}

#[test]
fn a_refusal_names_the_annotation_that_the_user_wrote() {
    for value in ["restart: group", "restart: containers"] {
        let input = fixture("refusal-names-other-annotation").replace("restart: group", value);
        assert_found(&input, "error", &["spec.startupPolicy", value]);
    }
}

#[test]
fn output_is_published_only_by_a_container_that_chose_it() {
    for (policy, expected) in [(None, None), (Some("File"), None), (Some("FallbackToLogsOnError"), Some(""))] {
        let main = container("main", json!({"terminationMessagePolicy": policy}));
        let pod = admitted_pod(&supervised(json!({}), json!({"containers": [main]})));
        assert_eq!(pod["spec"]["containers"][0]["terminationMessagePolicy"].as_str(), policy);
        assert_eq!(flag(&pod, "publish-output"), expected);
    }
}

#[test]
fn the_supervisor_is_told_what_it_shares_with_other_containers() {
    let torch = json!({"rollcall.dev/frameworks": "torch"});
    let containers = ["main", "b", "c"].map(|name| container(name, json!({})));
    let crowded = admitted_pod(&supervised(torch.clone(), json!({"containers": containers})));
    let flags = ["message-limit", "shared-memory", "own-address"].map(|name| flag(&crowded, name));
    assert_eq!(flags, [Some("2048"), Some("shared"), None]);
    assert_eq!(flag(&admitted_pod(&supervised(torch.clone(), json!({"hostIPC": true}))), "shared-memory"), None);

    let mut alone = admitted_pod(&supervised(torch, json!({})));
    assert_eq!(flag(&alone, "shared-memory"), Some("exclusive"));
    alone["spec"]["containers"].as_array_mut().unwrap().push(container("injected", json!({})));
    assert_eq!(flag(&webhook().mutate(&alone).accepts(), "shared-memory"), Some("shared"));
}

#[test]
fn a_container_with_a_post_start_hook_waits_in_the_init_container() {
    let main = container("main", json!({"lifecycle": {"postStart": {"exec": {"command": ["true"]}}}}));
    let pod = admitted_pod(&supervised(json!({}), json!({"containers": [main]})));
    assert_eq!(["post-start-hook", "own-address"].map(|name| flag(&pod, name)), [Some(""), None]);
    assert_has(&pod["spec"]["initContainers"][0]["args"].to_string(), &["--own-address"]);
}

#[test]
fn a_supervised_pod_has_a_readiness_probe_a_grace_period_and_a_place_for_state() {
    let pod = admitted_pod(&supervised(json!({}), json!({})));
    let main = &pod["spec"]["containers"][0];
    let probe = &main["readinessProbe"];
    assert_eq!(probe["exec"]["command"][3], "ready");
    assert_eq!([&probe["periodSeconds"], &probe["failureThreshold"]], [3, 1]);
    assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], 1);
    let mount = list(&main["volumeMounts"]).iter().find(|mount| mount["name"] == "rollcall-agent").unwrap();
    assert_eq!(mount["readOnly"], false);

    let own = json!({"tcpSocket": {"port": 80}});
    let probed = json!({"containers": [container("main", json!({"readinessProbe": own}))]});
    assert_eq!(admitted_pod(&supervised(json!({}), probed))["spec"]["containers"][0]["readinessProbe"], own);
}

#[test]
fn torchrun_gets_a_grace_period_that_is_longer_than_its_default() {
    let timeout = |pod: Value| env(&pod["spec"]["containers"][0], "TORCH_ELASTIC_SHUTDOWN_TIMEOUT").map(String::from);
    assert_eq!(timeout(previewed_pod("grace-capped-by-torchrun")).as_deref(), Some("120"));
    let short = supervised(json!({"rollcall.dev/frameworks": "torch"}), json!({"terminationGracePeriodSeconds": 5}));
    assert_eq!(timeout(admitted_pod(&short)), None);
}

#[test]
fn the_container_with_accelerators_is_the_main_one() {
    for name in ["sidecar-is-supervised", "sidecar-is-supervised.ok"] {
        assert_quiet(&fixture(name));
        let pod = previewed_pod(name);
        assert_eq!(pod["metadata"]["annotations"][MAIN], "main");
        assert_has(&pod["spec"]["containers"][1]["command"].to_string(), &["supervise"]);
    }
    let main_of = |first: Value, second: Value| {
        let pod = admitted_pod(&supervised(json!({}), json!({"containers": [first, second]})));
        text(&pod["metadata"]["annotations"][MAIN]).to_owned()
    };
    let nics = ["vpc.amazonaws.com/efa", "rdma/ib", "nvidia.com/mlnxnics", "networking.gke.io.networks/gpu-0"];
    let accelerators = ["amd.com/gpu", "nvidia.com/mig-1g.5gb", "aws.amazon.com/neuron", "habana.ai/gaudi"];
    for (nic, accelerator) in nics.into_iter().zip(accelerators) {
        assert_eq!(main_of(with_device("a", nic), with_device("b", accelerator)), "b", "{nic} and {accelerator}");
        assert_eq!(main_of(container("a", json!({})), with_device("b", nic)), "a", "{nic}");
    }
    let claiming = container("b", json!({"resources": {"claims": [{"name": "gpus"}]}}));
    assert_eq!(main_of(container("a", json!({})), claiming), "b");
    assert_eq!(main_of(container("a", json!({"command": ["mpirun"]})), with_device("b", "amd.com/gpu")), "a");
}

#[test]
fn an_unclear_main_container_is_rejected_in_a_new_job_but_a_stored_job_keeps_its_pods() {
    let gpu = |name: &str| with_device(name, "nvidia.com/gpu");
    let several = json!({"containers": [gpu("a"), gpu("b")]});
    let without_command =
        json!({"containers": [container("a", json!({})), merged(gpu("b"), json!({"command": null}))]});
    for (spec, field) in [(several.clone(), MAIN), (without_command, "containers[1].command")] {
        let job = supervised(json!({}), spec);
        let stored = webhook().mutate(&job).accepts();
        webhook().validate(&stored).rejects(&[field]);
        let update = webhook().validate_update(&stored, &stored);
        assert_has(&update.warnings, &[field]);
        assert_eq!(update.denial, None);
        assert_eq!(admitted_pod(&job)["metadata"]["annotations"][MAIN], "a");
    }
    assert_found(&supervised(json!({MAIN: "b"}), several).to_string(), "warning", &["only container b"]);
}

#[test]
fn a_read_only_volume_is_rejected_only_around_a_documented_path() {
    let spec = |path: &str, source: Value| {
        let main = container("main", json!({"volumeMounts": [{"name": "v", "mountPath": path, "readOnly": true}]}));
        json!({"containers": [main], "volumes": [merged(json!({"name": "v"}), source)]})
    };
    let claim = || json!({"persistentVolumeClaim": {"claimName": "c"}});
    for path in ["/opt", "/etc"] {
        let job = supervised(json!({}), spec(path, claim()));
        assert_quiet(&job.to_string());
        let pod = admitted_pod(&job);
        let mounts = list(&pod["spec"]["containers"][0]["volumeMounts"]);
        assert_eq!(mounts.iter().filter(|mount| text(&mount["mountPath"]).starts_with(path)).count(), 1);
    }
    let files = json!({"rollcall.dev/files": "t"});
    let mpi = json!({RESTART: "none", "rollcall.dev/frameworks": "mpi"});
    for (annotations, path) in [(files, "/etc/rollcall"), (mpi, "/etc/mpi")] {
        let admit = |spec: Value| webhook().admit(&supervised(annotations.clone(), spec));
        admit(spec("/etc/", claim())).rejects(&["volumeMounts", path, "subPath"]);
        admit(spec("/etc/m", claim())).accepts();
        admit(spec("/etc", json!({"configMap": {"name": "c"}}))).accepts();
    }
    let launcher = json!({"spec": {"launcherTemplate": {"spec": spec("/etc", claim())}}});
    webhook().validate(&merged(mpijob("m", 1), launcher)).rejects(&["/etc/mpi"]);
}

#[test]
fn a_backoff_limit_that_allows_no_restart_gets_a_warning() {
    assert_found(&fixture("no-retries-left"), "warning", &["spec.backoffLimit is 0", "backoffLimit: 3"]);
    assert_quiet(&fixture("no-retries-left.ok"));
    let per_index = |limit: u32| json!({"backoffLimitPerIndex": limit, "maxFailedIndexes": 0});
    let failing_on = |operator: &str| {
        let rule = json!({"action": "FailJob", "onExitCodes": {"operator": operator, "values": [137]}});
        json!({"podFailurePolicy": {"rules": [rule]}})
    };
    for (mode, policy, limits, expected) in [
        ("group", "Never", failing_on("NotIn"), "but podFailurePolicy retries no exit with 1"),
        ("group", "Never", failing_on("In"), "at 1 failure each\n"),
        ("group", "Never", json!({"backoffLimit": 1}), "allows 1 incident,"),
        ("group", "OnFailure", json!({"backoffLimit": 1}), "allows 0 incidents"),
        ("group", "OnFailure", json!({}), "allows 5 incidents"),
        ("group", "Never", per_index(0), "backoffLimitPerIndex 0 allows 0 incidents"),
        ("group", "Never", per_index(2), "backoffLimitPerIndex 2 allows 2 incidents"),
        ("containers", "OnFailure", json!({"backoffLimit": 2}), "allows 0 incidents"),
        ("containers", "OnFailure", json!({"backoffLimit": 7}), "allows 3 incidents"),
    ] {
        let job = supervised(json!({RESTART: mode}), json!({"restartPolicy": policy}));
        let shown = preview(&["-"], merged(job, json!({"spec": limits})).to_string()).success();
        assert_has(&shown, &[expected]);
        assert_eq!(shown.contains("warning"), expected.contains("allows 0"), "{shown}");
    }
}

pub fn running(mode: &str, script: &str) -> String {
    let main = container("main", json!({"command": ["bash", "-c", script]}));
    supervised(json!({RESTART: mode}), json!({"containers": [main]})).to_string()
}

#[test]
fn a_step_that_cannot_run_twice_gets_a_warning() {
    assert_found(&fixture("setup-runs-again"), "warning", &["mkdir out", "restart: containers"]);
    assert_quiet(&fixture("setup-runs-again.ok"));
    for script in [
        "git clone https://example.com/a/b.git && cd b && train | tee log",
        "set -euo pipefail\ngit clone --depth 1 -b dev https://example.com/a/b /src\nrm -f /tmp/x\ntrain",
        "set -o errexit; ln -s /data data; train",
        "mkdir -m 700 out || exit 1; train",
        "exec sh -ec 'mkfifo log; train'",
    ] {
        assert_found(&running("group", script), "warning", &["restart: containers"]);
        assert_quiet(&running("containers", script));
    }
    for script in [
        "mkdir out; train",
        "set -e; mkdir out && echo made; train",
        "set -e; set +e; mkdir out; train",
        "set -e; mkdir out || true; ln -sfn /data data; mkdir -vp a; train",
        "set -e; [ -d out ] || mkdir out; if [ ! -e b ]; then git clone https://example.com/b; fi; train",
        "set -e; rm -rf b; git clone https://example.com/b.git; train",
        "set -e; git clone https://example.com/b.git; pip install ./b; rm -r b; train",
        "set -e; rm -rf /work/*; mkdir /work/out; train",
        "set -e; mkdir out-$ROLLCALL_ATTEMPT; cd \"$(mktemp -d)\"; mkdir out; train",
        "set -e; git clone https://example.com/b & train",
        "sh -ec 'mkdir out; prepare' || true; train",
    ] {
        assert_quiet(&running("group", script));
    }
}

#[test]
fn an_exit_trap_that_kills_its_own_shell_gets_a_warning() {
    let ignoring = r#"trap 'trap "" TERM; kill 0' EXIT"#;
    for (trap, is_fatal) in [
        ("trap 'kill 0' EXIT", true),
        ("trap \"kill -s TERM 0\" 0", true),
        ("trap 'trap \"\" TERM; kill -9 0' EXIT", true),
        ("trap 'trap - TERM && kill -- -$$' INT TERM EXIT", true),
        (ignoring, false),
        ("trap 'kill $(jobs -p) 2>/dev/null' EXIT", false),
        ("trap exit INT TERM; trap 'kill 0' EXIT", false),
        ("trap 'kill 0' INT", false),
        ("trap 'kill 0' EXIT; trap - EXIT", false),
        ("trap 'kill 0' EXIT; exec true", false),
    ] {
        let script = format!("{trap}; true");
        for shell in ["bash", "sh"] {
            let status = Command::new(shell).args(["-c", &script]).process_group(0).status().unwrap();
            assert_eq!(status.success(), !is_fatal, "{shell}: {script}");
        }
        // The kubelet turns `$$` into `$`.
        let input = running("containers", &script.replace("$$", "$$$$"));
        if is_fatal { assert_found(&input, "warning", &[ignoring]) } else { assert_quiet(&input) }
    }
}

#[test]
fn a_hang_timeout_reaches_the_agent_and_is_refused_where_it_would_end_a_healthy_program() {
    let timeout = |value: &str| json!({"rollcall.dev/hang-timeout": value});
    let pod = admitted_pod(&supervised(timeout("5m"), json!({})));
    assert!(list(&pod["spec"]["containers"][0]["command"]).contains(&json!("--hang-timeout=300s")), "{pod}");

    webhook().admit(&supervised(timeout("300"), json!({}))).rejects(&["hang-timeout", "duration"]);
    let terminal = json!({"containers": [container("main", json!({"tty": true}))]});
    webhook().admit(&supervised(timeout("5m"), terminal)).rejects(&["tty", "hang-timeout"]);
    webhook().admit(&job("j", 2, template(timeout("5m")))).warns(&["hang-timeout has no effect"]);

    let of_job = |value: &str| supervised(timeout(value), json!({}))["spec"]["template"].take();
    let differing = job_set("s", &[replicated("a", 1, 1, of_job("5m")), replicated("b", 1, 1, of_job("6m"))]);
    webhook().admit(&differing).rejects(&["hang-timeout", "must be the same"]);

    let server = merged(of_job("5m"), json!({"spec": {"restartPolicy": null}}));
    let group = json!({"leaderTemplate": null, "workerTemplate": server});
    let set = merged(leader_worker_set("chat", 2), json!({"spec": {"leaderWorkerTemplate": group}}));
    webhook().validate(&set).rejects(&["hang-timeout", "LeaderWorkerSet"]);
}
