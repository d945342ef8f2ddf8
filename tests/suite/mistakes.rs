//! Manifest mistakes that would make a job hang. Each is reported, and its corrected version is not.

use crate::support::{batch::*, jobs::*, objects::*, *};
use serde_json::{Value, json};

/// Previews `input`, and asserts that each of the `fragments` is in a message of this `level`.
#[track_caller]
pub fn assert_found(input: &str, level: &str, fragments: &[&str]) {
    let output = preview(&["-"], input);
    assert_eq!(output.code, Some(i32::from(level == "error")), "{input}\n{output:#?}");
    let lines: Vec<_> = output.stdout.lines().filter(|line| line.starts_with(&format!("  {level}: "))).collect();
    assert!(
        fragments.iter().all(|word| lines.iter().any(|line| line.contains(word))),
        "{fragments:?}\n{input}\n{output:#?}"
    );
    assert_eq!(preview(&["--strict", "-"], input).code, Some(1));
}

#[track_caller]
pub fn assert_quiet(input: &str) {
    let output = preview(&["--strict", "-"], input);
    assert!(output.code == Some(0) && !output.stdout.contains("warning"), "{input}\n{output:#?}");
}

/// A fixture's name, the expected level and message fragments, and the replacements that fix it.
type FileCase = (&'static str, &'static str, &'static [&'static str], &'static [(&'static str, &'static str)]);

#[test]
fn each_mistake_fixture_is_reported_and_passes_once_fixed() {
    let cases: [FileCase; 13] = [
        ("restart-never", "error", &["restartPolicy", "Indexed Job"], &[("Policy: Never", "Policy: Always")]),
        (
            "claim-without-access-mode",
            "error",
            &["accessModes"],
            &[("        resources:", "        accessModes: [ReadWriteOnce]\n        resources:")],
        ),
        (
            "flat-roles",
            "error",
            &["leaderWorkerTemplate: belongs under the role's spec"],
            &[("\n    ", "\n      "), ("      replicas", "    spec:\n      replicas")],
        ),
        ("no-image", "warning", &["image"], &[("- name: main\n", "- name: main\n          image: x\n")]),
        (
            "invalid-pod",
            "warning",
            &["ModelCache", "inference-metrics", "shm"],
            &[("ModelCache", "shm"), ("inference-metrics", "metrics")],
        ),
        ("tpu-topology", "warning", &["4x4 needs 4 hosts", "has 3"], &[("size: 3", "size: 4")]),
        (
            "slots-by-claim",
            "warning",
            &["rollcall.dev/slots"],
            &[("frameworks: torch", "frameworks: torch\n          rollcall.dev/slots: '8'")],
        ),
        (
            "undefined-variable",
            "warning",
            &["$(LWS_LEADER_ADDR)", "$(LWS_GROUP_INDEX)"],
            &[("_ADDR)", "_ADDRESS)"), ("GROUP_INDEX", "WORKER_INDEX")],
        ),
        (
            "host-network",
            "warning",
            &["dnsPolicy"],
            &[("Network: true", "Network: true\n        dnsPolicy: ClusterFirstWithHostNet")],
        ),
        (
            "proxy-first",
            "warning",
            &["kubectl.kubernetes.io/default-container"],
            &[("        - name: proxy\n          image: example.com/app:1\n", "")],
        ),
        (
            "exclusive-on-template",
            "warning",
            &["belongs on the LeaderWorkerSet"],
            &[
                ("leaderworkerset.sigs.k8s.io/exclusive-topology", "example.com/other"),
                ("name: serve", "name: serve\n  annotations: {leaderworkerset.sigs.k8s.io/exclusive-topology: rack}"),
            ],
        ),
        (
            "service-takes-name",
            "warning",
            &["Service serve is not headless"],
            &[("name: serve\nspec:\n  selector", "name: front\nspec:\n  selector")],
        ),
        ("env-from", "warning", &["knobs is overridden by the injected variables"], &[("PET_", "MY_")]),
    ];
    let read = |file: &str| std::fs::read_to_string(project(&format!("tests/fixtures/mistakes/{file}.yaml"))).unwrap();
    for (file, level, fragments, fixes) in cases {
        let input = read(file);
        assert_found(&input, level, fragments);
        assert_quiet(&fixes.iter().fold(input, |text, (wrong, right)| text.replace(wrong, right)));
    }
    assert_quiet(&read("repeated-key"));
    assert_eq!(std::fs::read_dir(project("tests/fixtures/mistakes")).unwrap().count(), cases.len() + 1);
}

/// A LeaderWorkerSet of size two with these templates.
pub fn set_of(leader: Value, worker: Value) -> Value {
    merged(
        leader_worker_set("j", 2),
        json!({"spec": {"leaderWorkerTemplate": {"leaderTemplate": leader, "workerTemplate": worker}}}),
    )
}

/// A DisaggregatedSet whose roles are both like `set`.
pub fn disaggregated(set: &Value) -> Value {
    let roles = ["a", "b"].map(|name| json!({"name": name, "spec": set["spec"]}));
    json!({
        "apiVersion": "disaggregatedset.x-k8s.io/v1", "kind": "DisaggregatedSet", "metadata": {"name": "j"},
        "spec": {"roles": roles},
    })
}

/// A job of each kind, with this `patch` merged into its pod template.
pub fn of_every_kind(patch: &Value) -> [Value; 5] {
    let torch = merged(template(json!({"rollcall.dev/frameworks": "torch"})), patch.clone());
    let set = set_of(torch.clone(), torch.clone());
    [
        disaggregated(&set),
        set,
        job("j", 2, torch.clone()),
        job_set("j", &[replicated("w", 2, 1, torch)]),
        merged(mpijob("j", 2), json!({"spec": {"workerTemplate": patch}})),
    ]
}

/// A patch that gives the one container these fields.
pub fn main_with(fields: Value) -> Value {
    json!({"spec": {"containers": [merged(json!({"name": "main", "image": IMAGE}), fields)]}})
}

#[test]
fn template_rules_apply_to_every_kind() {
    let ports =
        |names: [&str; 2]| main_with(json!({"ports": names.map(|name| json!({"name": name, "containerPort": 1}))}));
    let volumes =
        |names: [&str; 2]| json!({"spec": {"volumes": names.map(|name| json!({"name": name, "emptyDir": {}}))}});
    let init = |name: &str| json!({"spec": {"initContainers": [{"name": name, "image": IMAGE}]}});
    let memory =
        |request| main_with(json!({"resources": {"requests": {"memory": request}, "limits": {"memory": "1Gi"}}}));
    let devices = |name: &str| main_with(json!({"resources": {"limits": {name: 8}}}));
    let mount = main_with(json!({"volumeMounts": [{"name": "a", "mountPath": "/a"}]}));
    let host_network = json!({"spec": {"hostNetwork": true}});
    let argument = |text: &str| main_with(json!({"args": [text]}));
    let tag = |field: &str, key: &str| json!({"metadata": {field: {key: "2"}}});
    let cases = [
        (ports(["http", "http"]), "\"http\" is used twice", ports(["http", "metrics"])),
        (ports(["http", "8080"]), "\"8080\" is not valid", ports(["http", ""])),
        (volumes(["a", "a"]), "\"a\" is used twice", volumes(["a", "b"])),
        (volumes(["a", "model_cache"]), "\"model_cache\" is not valid", volumes(["a", "model-cache"])),
        (init("main"), "\"main\" is used twice", init("first")),
        (init("First"), "\"First\" is not valid", init("first")),
        (mount.clone(), "volume \"a\" is not defined", merged(mount, volumes(["a", "b"]))),
        (memory("1100M"), "memory is above its limit", memory("1024Mi")),
        (main_with(json!({"resources": {"requests": {"amd.com/gpu": 1}}})), "no limit", devices("amd.com/gpu")),
        (devices("example.com/accelerator"), "does not count", devices("nvidia.com/mlnxnics")),
        (devices("example.com/npu"), "8 of example.com/npu", devices("rdma/hca")),
        (devices("habana.ai/gaudi2"), "rollcall.dev/slots", devices("nvidia.com/gpu")),
        (
            host_network.clone(),
            "dnsPolicy",
            merged(host_network, json!({"spec": {"dnsPolicy": "ClusterFirstWithHostNet"}})),
        ),
        (argument("$(ROLLCALL_VLLM_ARGS)"), "$(ROLLCALL_VLLM_ARGS) is not defined", argument("$$(ROLLCALL_VLLM_ARGS)")),
        (tag("annotations", "rollcall.io/slots"), "use rollcall.dev/slots", tag("annotations", "example.com/slots")),
        (tag("labels", "rollcall.dev/slots"), "no effect as a label", tag("labels", "example.com/slots")),
    ];
    for (wrong, fragments, right) in cases {
        for (wrong, right) in of_every_kind(&wrong).iter().zip(of_every_kind(&right)) {
            assert_found(&wrong.to_string(), "warning", &[fragments]);
            assert_quiet(&right.to_string());
        }
    }
}

#[test]
fn fields_that_stateful_sets_forbid_are_rejected_except_in_jobs() {
    for (field, value) in [("activeDeadlineSeconds", json!(60)), ("restartPolicy", json!("OnFailure"))] {
        let [roles, set, job, job_set, mpijob] = of_every_kind(&json!({"spec": {field: value}}));
        for rejected in [roles, set, mpijob] {
            assert_found(&rejected.to_string(), "error", &[field]);
        }
        assert_quiet(&format!("{job}\n{job_set}"));
    }
    let claim = json!({"metadata": {"name": "w"}, "spec": {"accessModes": ["ReadWriteOnce"]}});
    let sizeless =
        merged(leader_worker_set("j", 2), json!({"spec": {"leaderWorkerTemplate": {"volumeClaimTemplates": [claim]}}}));
    assert_found(&sizeless.to_string(), "error", &["resources.requests.storage"]);
}

#[test]
fn a_stored_leader_worker_set_with_a_validation_error_can_still_be_edited() {
    let [_, stored, ..] = of_every_kind(&json!({"spec": {"restartPolicy": "Never"}}));
    let stored = Rollcall::shared().mutate(&stored).accepts();
    let scaled = merged(stored.clone(), json!({"spec": {"replicas": 0}}));
    Rollcall::shared().validate_update(&stored, &scaled).warns(&["restartPolicy"]);
}

#[test]
fn templates_are_validated_against_each_other_and_their_parent() {
    let with = |frameworks: &str| template(json!({"rollcall.dev/frameworks": frameworks}));
    let plain = || template(json!({}));
    let gpus = |count: u32| with_limits(with("torch"), json!({"nvidia.com/gpu": count}));
    let two_parts = |second: u32| job_set("j", &[replicated("a", 1, 1, gpus(8)), replicated("b", 1, 2, gpus(second))]);
    let tpus = merged(
        with_limits(with("multislice"), json!({"google.com/tpu": 4})),
        json!({"spec": {"nodeSelector": {"cloud.google.com/gke-tpu-topology": "2x2x2"}}}),
    );
    let slices = |replicas: u32, width: u32| job_set("j", &[replicated("s", replicas, width, tpus.clone())]);
    let probed = merged(with("vllm"), main_with(json!({"readinessProbe": {"tcpSocket": {"port": 80}}})));
    let leader_ready = |leader| merged(set_of(leader, with("vllm")), json!({"spec": {"startupPolicy": "LeaderReady"}}));
    let labelled = |key: &str| merged(plain(), json!({"metadata": {"labels": prefixed(json!({key: "1"}))}}));
    let colocated = template(json!({"rollcall.dev/colocate-topology": "rack"}));
    let colocated = disaggregated(&set_of(colocated.clone(), colocated));
    let mut exclusive = disaggregated(&set_of(plain(), plain()));
    exclusive["spec"]["roles"][0]["metadata"] = json!({"annotations": prefixed(json!({"exclusive-topology": "rack"}))});
    let meshed =
        |annotations: Value| job("j", 2, template(merged(json!({"rollcall.dev/wait-for": "head:8000"}), annotations)));
    let linkerd = |inbound: &str| {
        meshed(json!({
            "linkerd.io/inject": "enabled", "config.linkerd.io/skip-inbound-ports": inbound,
            "config.linkerd.io/skip-outbound-ports": "8000",
        }))
    };
    let istio = |inject: &str| meshed(json!({"sidecar.istio.io/inject": inject}));
    let claiming = |name: &str| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let claims = json!({"volumeClaimTemplates": [{"metadata": {"name": name}, "spec": spec}]});
        merged(leader_worker_set("j", 2), json!({"spec": {"leaderWorkerTemplate": claims}}))
    };
    let mounting_host_files = |frameworks| {
        merged(with(frameworks), main_with(json!({"volumeMounts": [{"name": "rollcall-mpi", "mountPath": "/m"}]})))
    };
    let mpi_job_set = |launcher: Value, worker: Value| {
        let launcher = merged(launcher, main_with(json!({"command": ["mpirun", "sum"]})));
        job_set("j", &[replicated("l", 1, 1, launcher), replicated("w", 1, 2, worker)])
    };
    let placement = json!({"spec": {"placementPolicy": {"type": "ExclusiveSlice", "topology": "zone"}}});
    let cases = [
        (set_of(plain(), merged(plain(), json!({"spec": {"containers": []}}))), "is empty", set_of(plain(), plain())),
        (
            set_of(plain(), labelled("exclusive-topology")),
            "annotation of the LeaderWorkerSet",
            set_of(plain(), plain()),
        ),
        (claiming("ModelCache"), "not a valid volume name", claiming("model-cache")),
        (
            set_of(mounting_host_files("env"), with("env")),
            "volume \"rollcall-mpi\" is not defined",
            set_of(mounting_host_files("mpi"), plain()),
        ),
        (mpi_job_set(plain(), with("mpi")), "on the workers alone", mpi_job_set(with("mpi"), with("mpi"))),
        (set_of(gpus(4), gpus(8)), "with 4 and 8", set_of(gpus(8), gpus(8))),
        (two_parts(4), "with 8 and 4", two_parts(8)),
        (slices(2, 1), "2x2x2 needs 2 hosts", slices(3, 2)),
        (job("j", 2, with("multislice")), "no container requests google.com/tpu", job("j", 2, tpus.clone())),
        (linkerd("80,800"), "list 8000 in config.linkerd.io/skip-inbound-ports", linkerd("80, 7000-9000")),
        (istio("true"), "and traffic.sidecar.istio.io/excludeOutboundPorts", istio("false")),
        (leader_ready(probed), "readinessProbe", leader_ready(with("vllm"))),
        (set_of(plain(), with("mpi")), "on the workers alone", set_of(with("mpi"), plain())),
        (set_of(plain(), labelled("worker-index")), "worker-index", set_of(plain(), labelled("example.com/index"))),
        (
            set_of(plain(), template(json!({"size": "2"}))),
            "is set by the LeaderWorkerSet controller",
            set_of(plain(), plain()),
        ),
        (merged(exclusive.clone(), placement.clone()), "only if each rack lies within one zone", exclusive),
        (merged(colocated.clone(), placement), "cancels spec.placementPolicy", colocated),
        (
            job("j", 2, template(json!({"rollcall.io/frameworks": "torch"}))),
            "use rollcall.dev/frameworks",
            job("j", 2, plain()),
        ),
        (
            merged(mpijob("j", 2), json!({"spec": {"slotPerWorker": 2}})),
            "spec.slotPerWorker is unknown",
            merged(mpijob("j", 2), json!({"spec": {"slotsPerWorker": 2}})),
        ),
    ];
    for (wrong, fragments, right) in cases {
        assert_found(&wrong.to_string(), "warning", &[fragments]);
        assert_quiet(&right.to_string());
    }
}

#[test]
fn other_objects_in_the_input_are_checked_against_every_kind() {
    let service = |namespace: &str| json!({"kind": "Service", "metadata": {"name": "j", "namespace": namespace}});
    let [_, set, job, job_set, mpijob] = of_every_kind(&json!({"metadata": {"labels": {"app": "a"}}}));
    for parent in [set, job, job_set, mpijob] {
        assert_found(&format!("{parent}\n{}", service("default")), "warning", &["Service j is not headless"]);
        assert_quiet(&format!("{parent}\n{}", service("other")));
        let headless =
            |selector| merged(service("default"), json!({"spec": {"clusterIP": "None", "selector": selector}}));
        assert_found(
            &format!("{parent}\n{}", headless(json!({"app": "b"}))),
            "warning",
            &["does not select every pod"],
        );
        assert_quiet(&format!("{parent}\n{}", headless(json!({"app": "a"}))));
    }

    let knobs = json!({"kind": "ConfigMap", "metadata": {"name": "knobs"}, "data": {"PORT": "1"}});
    let from = |prefix: &str| main_with(json!({"envFrom": [{"prefix": prefix, "configMapRef": {"name": "knobs"}}]}));
    for (wrong, right) in of_every_kind(&from("MASTER_")).iter().zip(of_every_kind(&from("MY_"))).take(4) {
        assert_found(&format!("{knobs}\n{wrong}"), "warning", &["move MASTER_PORT"]);
        assert_quiet(&format!("{knobs}\n{right}"));
    }
}

#[test]
fn a_new_job_is_refused_for_a_launcher_that_can_succeed_without_the_work() {
    let running = |frameworks: &str, script: &str| {
        let container = json!({"name": "main", "image": IMAGE, "command": ["sh", "-c", script]});
        merged(template(json!({"rollcall.dev/frameworks": frameworks})), json!({"spec": {"containers": [container]}}))
    };
    let ray = |rest: &str| running("ray", &format!("cd /app && ray symmetric-run $ROLLCALL_RAY_ARGS -- python {rest}"));
    for rest in ["", "| tee log; echo done"] {
        assert_found(&job("j", 2, ray(rest)).to_string(), "error", &["exits with 0", "examples/ray-job.yaml"]);
    }
    assert_quiet(&job("j", 2, ray("; test -e done")).to_string());
    let server = json!({"spec": {"leaderWorkerTemplate": {"workerTemplate": ray("")}}});
    assert_quiet(&merged(leader_worker_set("j", 2), server).to_string());

    let mpi = |script: &str| {
        let launcher = json!({"spec": running("mpi", script)["spec"]});
        let parts = [replicated("l", 1, 1, running("mpi", script)), replicated("w", 1, 2, running("mpi", "sleep 9"))];
        [merged(mpijob("j", 2), json!({"spec": {"launcherTemplate": launcher}})), job_set("j", &parts)]
    };
    for parent in ["/opt/bin/prterun sum", "prte --daemonize && prun sum"].into_iter().flat_map(mpi) {
        assert_found(&parent.to_string(), "error", &["loses a worker", "with mpirun"]);
    }
    for parent in mpi("prterun --version; mpirun sum") {
        assert_quiet(&parent.to_string());
    }
}
