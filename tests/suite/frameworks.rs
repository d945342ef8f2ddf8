//! The environment variables and flags for inference engines, and for torch and JAX where user settings or TPUs affect
//! them.

use crate::support::{batch::*, objects::*, *};
use serde_json::{Value, json};

fn webhook() -> &'static Rollcall {
    &ControlPlane::shared().webhook
}

/// The first container of pod `index` of three, after admission. `container` is merged into it before admission.
fn admitted(index: u32, annotations: Value, container: Value) -> Value {
    let mut pod = pod(index, 3, annotations);
    pod["spec"]["containers"][0] = merged(pod["spec"]["containers"][0].take(), container);
    let mut pod = webhook().admit(&pod).accepts();
    assert!(!webhook().mutate(&pod).patched);
    pod["spec"]["containers"][0].take()
}

fn frameworks(list: &str) -> Value {
    json!({"rollcall.dev/frameworks": list})
}

fn values<'a, const N: usize>(container: &'a Value, names: [&str; N]) -> [&'a str; N] {
    names.map(|name| env(container, name).unwrap_or("unset"))
}

fn has_pod_ip(container: &Value, name: &str) -> bool {
    list(&container["env"]).contains(&json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}))
}

#[test]
fn any_framework_gives_a_pod_with_a_rank_the_common_variables() {
    let names = ["NODE_RANK", "NUM_NODES", "SLOTS", "WORLD_SIZE", "FIRST_RANK", "HEAD_ADDRESS"];
    let names = names.map(|name| format!("ROLLCALL_{name}"));
    let names = names.each_ref().map(String::as_str);
    let gpus = json!({"resources": {"limits": {"nvidia.com/gpu": 8}}});
    for framework in ["env", "torch", "accelerate", "jax", "multislice", "mpi", "ray", "vllm", "sglang"] {
        let annotations = merged(frameworks(framework), json!({"rollcall.dev/ranks": "workers"}));
        let worker = admitted(2, annotations.clone(), gpus.clone());
        assert_eq!(values(&worker, names), ["1", "2", "8", "16", "8", "chat-0-1.chat.serving"]);
        assert!(has_pod_ip(&worker, "ROLLCALL_POD_IP"));
        assert!(!admitted(0, annotations, gpus.clone()).to_string().contains("ROLLCALL_"));
    }
    assert_eq!(list(&admitted(1, frameworks("env"), json!({}))["env"]).len(), 3 + names.len() + 1);
    assert!(!admitted(1, json!({"rollcall.dev/slots": "2"}), json!({})).to_string().contains("ROLLCALL_"));
}

#[test]
fn a_launchers_own_prterun_runs_under_the_agent() {
    let source = json!({"configMapKeyRef": {"name": "paths", "key": "prterun"}});
    let own = json!({"env": [{"name": "A", "value": "a"}, {"name": "OMPI_PRTERUN", "valueFrom": source}]});
    let launcher = admitted(0, frameworks("mpi"), own.clone());
    let prteruns = |container: &Value| -> Vec<Value> {
        list(&container["env"]).iter().filter(|entry| text(&entry["name"]).ends_with("_PRTERUN")).cloned().collect()
    };
    let agent = json!({"name": "OMPI_PRTERUN", "value": "/.rollcall/agent/prterun"});
    assert_eq!(prteruns(&launcher), [json!({"name": "ROLLCALL_PRTERUN", "valueFrom": source}), agent]);
    assert_eq!(prteruns(&admitted(1, frameworks("mpi"), own.clone())), prteruns(&own));
}

#[test]
fn each_engine_gets_head_or_worker_flags() {
    let flags = |index: u32, list: &str, name: &str| {
        values(&admitted(index, frameworks(list), json!({})), [&format!("ROLLCALL_{name}_ARGS")])[0].to_owned()
    };
    let head = "chat-0.chat.serving";
    assert_eq!(flags(0, "vllm", "VLLM"), format!("--nnodes 3 --node-rank 0 --master-addr {head}"));
    assert_eq!(flags(2, "vllm", "VLLM"), format!("--nnodes 3 --node-rank 2 --master-addr {head} --headless"));
    assert_eq!(flags(2, "vllm,ray", "VLLM"), "--distributed-executor-backend ray");
    assert_eq!(flags(2, "sglang", "SGLANG"), format!("--nnodes 3 --node-rank 2 --dist-init-addr {head}:20000"));
    assert_eq!(flags(2, "ray", "RAY"), format!("--address {head}:6379 --min-nodes 3"));

    let all = admitted(1, frameworks("ray,vllm,sglang"), json!({}));
    assert!(has_pod_ip(&all, "VLLM_HOST_IP") && has_pod_ip(&all, "SGLANG_HOST_IP"));
    assert_eq!(env(&all, "RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT"), Some("3600"));
    assert!(!all.to_string().contains("RAY_AUTH"));
}

#[test]
fn a_vllm_follower_is_headless_only_if_it_serves_no_requests_and_then_loses_the_heads_flags() {
    let command_line = |index, args: &str| {
        let args = Vec::from_iter(args.split(' '));
        let container = json!({"command": ["vllm", "serve", "$(ROLLCALL_VLLM_ARGS)"], "args": args});
        let container = admitted(index, frameworks("vllm"), container);
        list(&container["command"])
            .iter()
            .chain(list(&container["args"]))
            .skip(8)
            .map(text)
            .collect::<Vec<_>>()
            .join(" ")
    };
    let for_head = "--grpc -a --api-server-count 4 -b --api-server-count=2 --grpc-port=1";
    assert_eq!(command_line(0, for_head), for_head);
    assert_eq!(command_line(1, for_head), "--headless -a -b --grpc-port=1");
    for serving in ["--data-parallel-hybrid-lb -asc 2", "-dpe -dp $(ROLLCALL_NUM_NODES)"] {
        assert_eq!(command_line(1, serving), serving);
    }
    assert_eq!(command_line(1, "-dpe -dp 1"), "--headless -dpe -dp 1");
}

#[test]
fn only_an_element_that_is_exactly_the_reference_becomes_the_flags() {
    let untouched =
        ["x $(ROLLCALL_RAY_ARGS)", "$$(ROLLCALL_RAY_ARGS)", "$ROLLCALL_RAY_ARGS", "$(ROLLCALL_SGLANG_ARGS)"];
    let command = json!(["ray", "$(ROLLCALL_RAY_ARGS)", "--", "$(ROLLCALL_VLLM_ARGS)"]);
    let container = admitted(1, frameworks("ray,vllm"), json!({"command": command, "args": untouched}));
    let expected = "ray --address chat-0.chat.serving:6379 --min-nodes 3 -- --distributed-executor-backend ray";
    assert_eq!(container["command"], json!(Vec::from_iter(expected.split(' '))));
    assert_eq!(container["args"], json!(untouched));

    let with_own = |variable: Value| {
        let variable = merged(variable, json!({"name": "ROLLCALL_VLLM_ARGS"}));
        admitted(1, frameworks("vllm"), json!({"args": ["$(ROLLCALL_VLLM_ARGS)", "z"], "env": [variable]}))["args"]
            .take()
    };
    assert_eq!(with_own(json!({"value": " -a  b"})), json!(["-a", "b", "z"]));
    assert_eq!(with_own(json!({"valueFrom": {}})), json!(["$(ROLLCALL_VLLM_ARGS)", "z"]));
}

#[test]
fn vllm_on_ray_needs_no_vllm_in_the_workers_template() {
    let set_with = |leader: &str, worker: &str| {
        let templates =
            json!({"leaderTemplate": template(frameworks(leader)), "workerTemplate": template(frameworks(worker))});
        webhook().validate(&merged(leader_worker_set("chat", 2), json!({"spec": {"leaderWorkerTemplate": templates}})))
    };
    set_with("ray,vllm", "ray").accepts();
    set_with("vllm", "").warns(&["disagree on rollcall.dev/frameworks"]);
}

#[test]
fn a_user_set_master_variable_is_copied_to_its_alias() {
    let names = ["MASTER_ADDR", "PET_MASTER_ADDR", "MASTER_PORT", "PET_MASTER_PORT"];
    let with = |env: Value| admitted(1, frameworks("torch"), json!({"env": env}));
    let own = with(json!([{"name": "PET_MASTER_ADDR", "value": "h"}, {"name": "MASTER_PORT", "value": "1"}]));
    assert_eq!(values(&own, names), ["h", "h", "1", "1"]);
    let own = with(json!([{"name": "MASTER_ADDR", "value": "h"}, {"name": "PET_MASTER_PORT", "value": "1"}]));
    assert_eq!(values(&own, names), ["h", "h", "1", "1"]);

    // The kubelet expands only references to earlier variables.
    let by_reference = with(json!([{"name": "P", "value": "1"}, {"name": "MASTER_PORT", "value": "$(P)"}]));
    assert_eq!(list(&by_reference["env"]).last(), Some(&json!({"name": "PET_MASTER_PORT", "value": "$(MASTER_PORT)"})));
    for own in [json!({"value": "$(PET_MASTER_PORT)"}), json!({"valueFrom": {}})] {
        let container = with(json!([merged(own, json!({"name": "MASTER_PORT"}))]));
        assert_eq!(env(&container, "PET_MASTER_PORT"), Some("29500"));
    }

    let file = project("tests/fixtures/sets/own-master-port.yaml");
    let pods = yaml(&Output::of(rollcall().args(["preview", "-o", "yaml"]).arg(file), "").success()).remove(0);
    assert_eq!(env(&pods["items"][1]["spec"]["containers"][0], "PET_MASTER_PORT"), Some("23456"));
}

#[test]
fn a_torch_pod_with_one_slot_is_one_process() {
    let names = ["NODE_RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK"];
    let with = |gpus: u32| admitted(2, frameworks("torch"), json!({"resources": {"limits": {"nvidia.com/gpu": gpus}}}));
    assert_eq!(values(&with(1), names), ["2", "2", "3", "0"]);
    assert_eq!(values(&with(2), names), ["2", "unset", "unset", "unset"]);
}

#[test]
fn only_the_c10d_backend_gets_an_endpoint() {
    let names = ["PET_RDZV_ENDPOINT", "PET_RDZV_CONF"];
    let with = |index: u32, container: Value| admitted(index, frameworks("torch"), container);
    let by_flag = json!({"command": ["sh", "-c", "torchrun --rdzv_backend c10d train.py"]});
    assert_eq!(values(&with(0, by_flag.clone()), names), ["chat-0.chat.serving:29500", "is_host=1"]);
    assert_eq!(values(&with(1, by_flag), names), ["chat-0.chat.serving:29500", "is_host=0"]);
    let commented = json!({"command": ["sh", "-c", "# No --rdzv-endpoint\ntorchrun --rdzv-backend \\\n 'c10d' a.py"]});
    assert_eq!(values(&with(1, commented), names), ["chat-0.chat.serving:29500", "is_host=0"]);
    for script in [
        "cat > run.sh <<END\ntorchrun --rdzv-backend=c10d a.py\nEND\nsh run.sh",
        "(cd src && nsys profile torchrun --rdzv-backend c10d a.py)",
        "FLAGS='--max-restarts 3 --rdzv-backend c10d'; eval torchrun $FLAGS a.py",
        "echo 'step #1'; torchrun --rdzv-backend c10d a.py",
    ] {
        let container = with(1, json!({"command": ["sh", "-c", script]}));
        assert_eq!(values(&container, names), ["chat-0.chat.serving:29500", "is_host=0"], "{script}");
    }
    let own = json!([{"name": "PET_RDZV_BACKEND", "value": "c10d"}, {"name": "MASTER_PORT", "value": "1"}]);
    assert_eq!(values(&with(1, json!({"env": own})), names), ["chat-0.chat.serving:1", "is_host=0"]);
    let static_backend = json!({"command": ["torchrun", "--master-port=1", "train.py", "--ddp-backend=c10d"]});
    let own_endpoint = json!({"command": ["torchrun", "--rdzv-backend=c10d", "--rdzv-endpoint=store", "train.py"]});
    let named_static = json!({"command": ["torchrun", "--rdzv_backend=static", "train.py", "--ddp-backend", "c10d"]});
    for unchanged in [static_backend, named_static, own_endpoint] {
        assert_eq!(values(&with(0, unchanged), names), ["unset", "unset"]);
    }
}

#[test]
fn accelerate_gets_its_flags_and_the_torch_variables() {
    let launch = |size: u32, mode: &str| {
        let command = ["accelerate", "launch", mode, "$(ROLLCALL_ACCELERATE_ARGS)", "train.py"];
        let gpus = json!({"limits": {"nvidia.com/gpu": size}});
        admitted(2, frameworks("accelerate"), json!({"command": command, "resources": gpus}))
    };
    let expected = "accelerate launch --quiet --multi_gpu --num_machines 3 --num_processes 24 --machine_rank 2 \
        --main_process_ip chat-0.chat.serving --main_process_port 29500 --deepspeed_multinode_launcher standard train.py";
    assert_eq!(launch(8, "--quiet")["command"], json!(Vec::from_iter(expected.split(' '))));
    for mode in ["--use_fsdp", "--use-deepspeed", "--config_file=fsdp.yaml"] {
        assert_eq!(launch(8, mode)["command"][3], "--num_machines");
    }
    let names = ["PET_NNODES", "ACCELERATE_USE_CPU"];
    assert_eq!(values(&launch(8, "--quiet"), names), ["3", "unset"]);
    assert_eq!(values(&launch(0, "--quiet"), names), ["3", "true"]);
}

#[test]
fn vllm_spans_tpu_hosts_on_ray() {
    let backend = |list: &str, device: &str| {
        let container = admitted(1, frameworks(list), json!({"resources": {"limits": {device: 4}}}));
        values(&container, ["TPU_MULTIHOST_BACKEND"])[0].to_owned()
    };
    assert_eq!(backend("ray,vllm", "google.com/tpu"), "ray");
    assert_eq!([backend("vllm", "google.com/tpu"), backend("ray,vllm", "nvidia.com/gpu")], ["unset", "unset"]);
}

#[test]
fn a_pod_that_has_no_shared_memory_gets_one_volume_for_all_its_containers() {
    let with_shm = |list: &str, spec: Value| {
        let annotations = merged(frameworks(list), json!({"rollcall.dev/wait-for": "group"}));
        let pod = webhook().admit(&merged(pod(1, 3, annotations), json!({"spec": spec}))).accepts();
        assert!(!webhook().mutate(&pod).patched);
        let spec = &pod["spec"];
        let mount = json!({"name": "rollcall-shm", "mountPath": "/dev/shm", "readOnly": false});
        let containers = self::list(&spec["initContainers"]).iter().chain(self::list(&spec["containers"]));
        let mounting = containers.filter(|found| self::list(&found["volumeMounts"]).contains(&mount));
        let names: Vec<String> = mounting.map(|found| text(&found["name"]).to_owned()).collect();
        let volume = json!({"name": "rollcall-shm", "emptyDir": {"medium": "Memory"}});
        assert_eq!(self::list(&spec["volumes"]).contains(&volume), !names.is_empty());
        names
    };
    let container = |name: &str| json!({"name": name, "image": IMAGE});
    let three = json!({"initContainers": [container("a")], "containers": [container("b"), container("c")]});
    assert_eq!(with_shm("jax", three.clone()), ["a", "b", "c"]);

    let own = merged(container("a"), json!({"volumeMounts": [{"name": "own", "mountPath": "/dev/shm/"}]}));
    let own = json!({"containers": [own, container("b")], "volumes": [{"name": "own", "emptyDir": {}}]});
    for (list, spec) in [("env", three), ("torch", own), ("torch", json!({"hostIPC": true}))] {
        assert_eq!(with_shm(list, spec), [""; 0]);
    }
}

/// A pod or template with a container that has no TPUs, followed by two that have.
fn with_two_tpu_containers(pod: Value) -> Value {
    let tpu = |name: &str| json!({"name": name, "image": IMAGE, "resources": {"limits": {"google.com/tpu": 2}}});
    merged(pod, json!({"spec": {"containers": [{"name": "log", "image": IMAGE}, tpu("a"), tpu("b")]}}))
}

const JAX: [&str; 3] = ["JAX_COORDINATOR_ADDRESS", "JAX_NUM_PROCESSES", "JAX_PROCESS_ID"];

#[test]
fn on_tpus_jax_counts_the_processes_of_the_slice_or_of_all_slices() {
    // The leader has no TPUs, and the workers are two slices of two hosts.
    let last_worker = |list: &str| {
        let annotations = merged(frameworks(list), json!({"subgroup-size": "2"}));
        webhook().mutate(&with_two_tpu_containers(pod(4, 5, annotations))).accepts()["spec"]["containers"].take()
    };
    let containers = last_worker("jax");
    assert_eq!(values(&containers[2], JAX), ["chat-0-3.chat.serving:29501", "4", "3"]);
    assert_eq!(env(&containers[2], "TPU_WORKER_ID"), Some("3"));

    let containers = last_worker("jax,multislice");
    assert_eq!(values(&containers[2], JAX), ["chat-0-1.chat.serving:29501", "8", "7"]);
    assert_eq!(values(&containers[0], JAX), values(&containers[1], JAX));

    let tpus = with_two_tpu_containers(template(frameworks("jax,multislice")));
    let set = job_set("s", &[replicated("data", 1, 1, template(frameworks("jax"))), replicated("w", 2, 3, tpus)]);
    let job = jobs_of(&webhook().mutate(&set).accepts(), 0).remove(2);
    let pod = webhook().mutate(&pods_of(&job)[1]).accepts();
    assert_eq!(values(&pod["spec"]["containers"][1], JAX), ["s-w-0-0.s.serving:29501", "12", "8"]);
}

#[test]
fn several_tpu_containers_get_a_megascale_port_each() {
    let pod = webhook().mutate(&with_two_tpu_containers(pod(1, 3, frameworks("multislice")))).accepts();
    let ports: Vec<_> = list(&pod["spec"]["containers"]).iter().map(|found| env(found, "MEGASCALE_PORT")).collect();
    assert_eq!(ports, [None, Some("8081"), Some("8082")]);

    let one = admitted(1, frameworks("multislice"), json!({"resources": {"limits": {"google.com/tpu": 4}}}));
    assert_eq!(values(&one, ["MEGASCALE_NUM_SLICES", "MEGASCALE_PORT"]), ["1", "unset"]);
}

#[test]
fn with_ray_each_tpu_slice_has_a_name_of_its_own() {
    let names = |list: &str| {
        let annotations = merged(frameworks(list), json!({"subgroup-size": "1"}));
        let tpus = json!({"resources": {"limits": {"google.com/tpu": 4}}});
        [1, 2].map(|index| values(&admitted(index, annotations.clone(), tpus.clone()), ["TPU_NAME"])[0].to_owned())
    };
    assert_eq!(names("ray"), ["chat-0-1", "chat-0-2"]);
    assert_eq!(names("jax"), ["chat-0", "chat-0"]);
}
