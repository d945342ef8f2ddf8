//! Validation of launch commands: a command that cannot form a group is reported at apply, and a correct one is not.

use crate::{
    mistakes::{assert_found, assert_quiet, disaggregated, main_with, of_every_kind, set_of},
    support::{batch::*, jobs::*, objects::*, *},
};
use serde_json::{Value, json};
use std::fs;

const REJECTED: &str = "error";
const WARNED: &str = "warning";

fn read(file: &str) -> String {
    fs::read_to_string(project(&format!("tests/fixtures/commands/{file}.yaml"))).unwrap()
}

#[test]
fn each_command_fixture_has_its_expected_result_and_its_fixed_version_passes() {
    let caught: [(&str, &str, &[&str]); 19] = [
        ("standalone", REJECTED, &["--standalone"]),
        ("stale-nnodes", REJECTED, &["--nnodes=2", "4 pods"]),
        ("fixed-rank", REJECTED, &["--node_rank=0"]),
        ("master-localhost", REJECTED, &["\"MASTER_ADDR=localhost\""]),
        ("deepspeed", REJECTED, &["with torchrun"]),
        ("cronjob", REJECTED, &["spec.jobTemplate.spec.parallelism"]),
        ("plain-python", WARNED, &["8 slots", "no RANK"]),
        ("kubeflow-variables", WARNED, &["$(WORLD_SIZE)", "$(RANK)"]),
        ("no-shell", WARNED, &["${LWS_WORKER_INDEX}", "${LWS_LEADER_ADDRESS}"]),
        ("flags-unused", WARNED, &["$(ROLLCALL_VLLM_ARGS)"]),
        ("api-server-module", WARNED, &["use vllm serve"]),
        ("parallel-size", WARNED, &["32 processes", "for 16"]),
        ("too-many-processes", WARNED, &["8 processes", "for 4"]),
        ("np-over-slots", WARNED, &["8 processes", "for 4"]),
        ("torch-on-tpu", WARNED, &["rollcall.dev/slots"]),
        ("service-stale-selector", WARNED, &["Service fit does not select"]),
        ("subdomain-typo", WARNED, &["is peers", "is peer,"]),
        ("service-selects-followers", WARNED, &["Service talk-api selects followers"]),
        ("service-named-vllm", WARNED, &["VLLM_PORT"]),
    ];
    let wired = [
        ("accelerate", r#"{"name":"RANK","value":"1"}"#),
        ("c10d-no-endpoint", r#"{"name":"PET_RDZV_ENDPOINT","value":"fit-0.fit.default:29500"}"#),
        ("no-shm", r#""mountPath":"/dev/shm""#),
    ];
    for (file, level, fragments) in caught {
        assert_found(&read(file), level, fragments);
        assert_quiet(&read(&format!("{file}.ok")));
    }
    for (file, part) in wired {
        let pods = yaml(&preview(&["--strict", "-o", "json", "-"], read(file)).success()).remove(0);
        assert_has(&pods["items"][1].to_string(), &[part]);
        assert_quiet(&read(&format!("{file}.ok")));
    }
    // The start barrier tells the leader which pod is the head. The `live_view` tests cover that.
    assert_quiet(&read("two-heads"));
    let files = fs::read_dir(project("tests/fixtures/commands")).unwrap().count();
    assert_eq!(files, 2 * (caught.len() + wired.len()) + 1);
}

/// A template of pods with this many GPUs, and `container` merged into their one container.
fn running(frameworks: &str, gpus: u32, container: Value) -> Value {
    let container = merged(container, json!({"resources": {"limits": {"nvidia.com/gpu": gpus}}}));
    merged(template(json!({"rollcall.dev/frameworks": frameworks})), main_with(container))
}

/// A container that runs `line`: as a script if it starts with `sh:`, and otherwise as arguments, with any leading
/// `NAME=value` moved to `env`.
fn container(line: &str) -> Value {
    if let Some(script) = line.strip_prefix("sh: ") {
        return json!({"command": ["/bin/bash", "-ec"], "args": [script]});
    }
    let words: Vec<&str> = line.split(' ').collect();
    let (env, command) = words.split_at(words.iter().take_while(|word| word.contains('=')).count());
    let env =
        env.iter().filter_map(|word| word.split_once('=')).map(|(name, value)| json!({"name": name, "value": value}));
    json!({"command": command, "env": Vec::from_iter(env)})
}

/// Previews each of the `cases` in a Job `j` of three pods. A case is a command and a fragment of the expected message.
#[track_caller]
fn assert_cases(frameworks: &str, gpus: u32, level: &str, cases: &[(&str, &str)]) {
    for (line, fragments) in cases {
        assert_found(&job("j", 3, running(frameworks, gpus, container(line))).to_string(), level, &[fragments]);
    }
}

#[track_caller]
fn assert_valid(frameworks: &str, gpus: u32, lines: &[&str]) {
    for line in lines {
        assert_quiet(&job("j", 3, running(frameworks, gpus, container(line))).to_string());
    }
}

#[test]
fn torchrun_flags_and_variables_are_validated_against_the_group() {
    let rejected = [
        ("python3 -u -m torch.distributed.launch --use_env --nnodes 2 a.py", "--nnodes=2"),
        ("/opt/conda/bin/torchrun --nnode=1:2 a.py", "--nnode=1:2"),
        ("N=2 torchrun --nnodes=$(N) a.py", "--nnodes=2"),
        ("PET_NNODES=4 torchrun a.py", "PET_NNODES=4"),
        ("PET_STANDALONE=1 torchrun a.py", "PET_STANDALONE"),
        ("PET_NODE_RANK=0 torchrun a.py", "PET_NODE_RANK=0"),
        ("torchrun --node-rank 2 a.py", "--node-rank=2"),
        ("torchrun --master_addr 127.0.0.1 a.py", "to itself"),
        ("torchrun --rdzv_backend=c10d --rdzv_endpoint=[::1]:29400 a.py", "to itself"),
        ("torchrun --master-addr=old-0.old.default.svc.cluster.local a.py", "not the address of a pod in this group"),
        ("sh: cd /app && pip install . && exec torchrun \\\n  --standalone a.py 2>&1 | tee log", "--standalone"),
        ("sh: N=2\nuntil nslookup x; do sleep 1; done\nuv run torchrun --nnodes \"$N\" a.py", "--nnodes=2"),
        ("sh: export MASTER_ADDR=localhost; torchrun --master_addr=$MASTER_ADDR a.py", "to itself"),
        ("sh: cd /app || exit; torchrun --nnodes=1 --no-python ./train.sh", "--nnodes=1"),
        ("sh: source venv/bin/activate; torchrun --node_rank=0 a.py", "--node_rank=0"),
        ("uv run --project /app torchrun --standalone a.py", "--standalone"),
        ("sh: ./setup.sh; python fetch.py; torchrun --standalone a.py; python upload.py", "--standalone"),
        ("sh: deepspeed --num_gpus 8 a.py --hostfile x", "with torchrun"),
    ];
    assert_cases("torch", 8, REJECTED, &rejected);
    let warned = [
        ("torchrun --nproc 16 a.py", "16 processes"),
        ("torchrun --master-addr=j-1.j a.py", "not the address of the pod with rank 0"),
        ("torchrun --rdzv-backend=c10d --rdzv-endpoint=old-0.old:1 a.py", "not the address of a pod in this group"),
        ("torchrun --node-rank=$PET_NODE_RANK a.py", "${PET_NODE_RANK} is not expanded without a shell"),
        ("MASTER_ADDR=${ROLLCALL_HEAD_ADDRESS} torchrun a.py", "not expanded without a shell"),
        ("MASTER_ADDR=localhost ./train.sh", "MASTER_ADDR=localhost"),
        ("sh: torchrun --nnodes=$WORLD_SIZE a.py", "${WORLD_SIZE} is not defined"),
        ("sh: torchrun --standalone prepare.py && ./train.sh", "--standalone"),
        ("sh: torchrun --standalone check.py; bash train.sh; aws s3 sync a b", "--standalone"),
        ("sh: torchrun --standalone check.py; (cd src && torchrun a.py)", "--standalone"),
        ("sh: torchrun --standalone check.py; python a.py --trainer.num_nodes=3", "--standalone"),
        ("python a.py --lora_rank 16", "no RANK"),
        ("PET_NODE_RANK=$(JOB_COMPLETION_INDEX) torchrun a.py", "$(JOB_COMPLETION_INDEX) is not expanded in env"),
        ("MASTER_ADDR=$(J)-0.$(J) J=j torchrun a.py", "$(J) is not expanded in env"),
        ("sh: torchrun a.py --try=$ROLLCALL_ATTEMPT", "${ROLLCALL_ATTEMPT} is not defined"),
        ("sh: torchrun --nnodes=2 $MORE a.py", "--nnodes=2"),
        ("sh: cat >c.yaml <<END\na: b\nEND\ntorchrun --standalone a.py", "--standalone"),
        ("sh: torchrun --nnodes=${WORLD_SIZE:-1} a.py", "is the default for $WORLD_SIZE"),
        ("sh: N=${NUM_NODES-1}; torchrun --nnodes \"$N\" a.py", "is the default for $NUM_NODES"),
        ("sh: torchrun --node_rank=${RANK:-0} a.py", "its own rank"),
        ("sh: torchrun --rdzv-endpoint=${HEAD:=localhost}:1 a.py", "to itself"),
        ("sh: torchrun '--nnodes 3' a.py", "a single argument"),
        ("sh: pip install x; python3 -m train --lr 1; echo done", "no RANK"),
    ];
    assert_cases("torch", 8, WARNED, &warned);
    let valid = [
        "torchrun -m a --nnodes=1 --standalone",
        "PET_NNODES=1 PET_STANDALONE=0 torchrun --nnodes=3 a.py",
        "torchrun --nnodes=1:4 --rdzv-backend=c10d --node-rank=0 --master-addr=localhost a.py",
        "torchrun --rdzv-backend=etcd-v2 --rdzv-endpoint=etcd-0.etcd:2379 a.py",
        "MASTER_ADDR=localhost torchrun --rdzv-endpoint=j-0.j:1 a.py",
        "torchrun --master-addr=head --node-rank=$(JOB_COMPLETION_INDEX) a.py",
        "torchrun --no-python sh -c echo$RANK",
        "deepspeed --hostfile /etc/hosts.txt --no_ssh --node_rank=$(NODE_RANK) a.py",
        "python a.py --trainer.num_nodes=3",
        "./train.sh",
        "sh: export MASTER_ADDR=localhost; torchrun a.py",
        "sh: torchrun --standalone prepare.py && torchrun a.py",
        "sh: if [ $NODE_RANK = 0 ]; then torchrun --node_rank=0 a.py; else ./other; fi",
        "sh: [ $NODE_RANK != 0 ] && exec ./other; torchrun --node_rank=0 a.py",
        "sh: RANK=${RANK:-$NODE_RANK}; echo torchrun --standalone; torchrun --node_rank=$RANK a.py # --standalone",
        "sh: python download.py && bash train.sh",
        "sh: torchrun --nnodes=${N:-3} --node_rank=${JOB_COMPLETION_INDEX:-0} a.py --seed=${RANK:-0}",
        "sh: . ./env.sh; torchrun --nnodes=${NUM_NODES:-1} a.py",
        "sh: if [ -f n ]; then N=3; fi; torchrun --nnodes=${N:-1} --node_rank=${TPU_WORKER_ID:-0} a.py",
        "sh: python - <<END\nimport train\nEND",
        "uv run --extra deepspeed torchrun a.py",
        "python -W ignore -m torch.distributed.run a.py",
        "python /venv/bin/torchrun a.py",
        "sh: nsys profile -o report torchrun a.py; python upload.py",
        "sh: torchrun --standalone check.py; conda run -n ml torchrun a.py",
        "J=j PATH=$(PATH):/bin MASTER_ADDR=$(J)-0.$(J) torchrun a.py",
    ];
    assert_valid("torch", 8, &valid);
    assert_valid("torch", 8, &[&format!("sh: torchrun --standalone a.py #{}", "-".repeat(64 << 10))]);
    assert_valid("env", 8, &["torchrun --standalone a.py", "python a.py"]);
    assert_quiet(&job("j", 1, running("torch", 8, container("torchrun --standalone a.py"))).to_string());
}

#[test]
fn python_accelerate_and_jax_are_validated_against_the_group() {
    let rejected = [
        ("RANK=0 python a.py", "RANK=0"),
        ("RANK=0 bash -c python\tfetch.py;python\ta.py\t--lora_rank=8", "RANK=0"),
        ("WORLD_SIZE=2 python a.py", "WORLD_SIZE=2"),
        ("sh: MASTER_ADDR=127.0.0.1 python a.py", "to itself"),
        ("accelerate launch --num_processes 3 a.py", "$(ROLLCALL_ACCELERATE_ARGS)"),
        ("accelerate launch --multi_gpu --num_machines 2 a.py", "--num_machines=2"),
        ("accelerate-launch --use_fsdp --num-machines 3 --machine-rank 0 a.py", "--machine-rank=0"),
    ];
    assert_cases("torch", 1, REJECTED, &rejected);
    let beside_one_that_joins = [
        ("sh: python a.py; torchrun --standalone b.py", "--standalone"),
        ("sh: python a.py; RANK=0 python b.py", "RANK=0"),
    ];
    assert_cases("torch", 1, WARNED, &beside_one_that_joins);
    assert_valid("torch", 1, &["python a.py", "accelerate launch a.py"]);
    assert_valid("torch", 2, &["accelerate launch --multi_gpu --num_processes=2 a.py", "accelerate launch a.py"]);
    assert_cases("torch", 0, WARNED, &[("accelerate launch a.py", "might not connect")]);
    assert_valid("torch", 0, &["torchrun --nproc-per-node=4 a.py", "accelerate launch --cpu a.py"]);

    let with_flags = "accelerate launch $(ROLLCALL_ACCELERATE_ARGS)";
    assert_valid("accelerate", 8, &[&format!("{with_flags} a.py"), &format!("{with_flags} --config_file c.yaml a.py")]);
    for of_script in ["--config_file c.yaml", "--cpu_offload", "--cpu"] {
        let pods = job("j", 2, running("accelerate", 8, container(&format!("{with_flags} a.py {of_script}"))));
        assert_has(&preview(&["--strict", "-o", "json", "-"], pods.to_string()).success(), &["--multi_gpu"]);
    }
    assert_cases("accelerate", 8, REJECTED, &[(&format!("{with_flags} --cpu a.py"), "no --cpu")]);
    let warned = [
        ("accelerate launch a.py $(ROLLCALL_ACCELERATE_ARGS)", "before the script"),
        (&format!("{with_flags} --num_processes=32 a.py"), "for 24"),
    ];
    assert_cases("accelerate", 8, WARNED, &warned);
    assert_cases("jax", 8, WARNED, &[("JAX_COORDINATOR_ADDRESS=localhost:1 python a.py", "to itself")]);
}

#[test]
fn inference_engines_are_validated_against_the_group() {
    let rejected = [
        ("vllm serve m $(ROLLCALL_VLLM_ARGS) -n 2", "-n=2"),
        ("vllm serve m --nnodes 3 --master-addr j-0.j", "--node-rank=0"),
        ("sh: vllm serve m $ROLLCALL_VLLM_ARGS --master_addr localhost", "to itself"),
    ];
    assert_cases("vllm", 8, REJECTED, &rejected);
    let warned = [
        ("sh: exec vllm serve m \"$ROLLCALL_VLLM_ARGS\"", "a single argument"),
        ("vllm serve m $ROLLCALL_VLLM_ARGS", "not expanded without a shell"),
        ("vllm serve m $(ROLLCALL_VLLM_ARGS) -tp 8 -dp=4", "32 processes"),
        ("sh: vllm serve m --port 1", "$(ROLLCALL_VLLM_ARGS)"),
    ];
    assert_cases("vllm", 8, WARNED, &warned);
    let valid = [
        "sh: vllm serve m $ROLLCALL_VLLM_ARGS -tp $ROLLCALL_WORLD_SIZE",
        "sh: vllm serve m $MORE",
        "sh: bash start-ray.sh; vllm serve m -tp 24",
        "vllm serve m -dp 48 --data-parallel-address head --data-parallel-hybrid-lb",
        "vllm serve --config c.yaml",
    ];
    assert_valid("vllm", 8, &valid);

    let server = "python -m sglang.launch_server";
    assert_cases("sglang", 8, REJECTED, &[(&format!("{server} --nnodes 3 --node-rank 1"), "--node-rank=1")]);
    let warned = [("sglang serve $(ROLLCALL_SGLANG_ARGS) --tp 16 --pp 2", "32 processes"), (server, "SGLANG_ARGS")];
    assert_cases("sglang", 8, WARNED, &warned);
    assert_cases("ray", 8, REJECTED, &[("ray symmetric-run --address j-0.j:1 --min-nodes 4 -- a", "--min-nodes=4")]);
    let on_ray = "sh: ray symmetric-run $ROLLCALL_RAY_ARGS -- vllm serve m $ROLLCALL_VLLM_ARGS -tp 32; true";
    assert_cases("ray,vllm", 8, WARNED, &[(on_ray, "32 processes")]);

    let on_tpus = |frameworks: &str| {
        let template = template(json!({"rollcall.dev/frameworks": frameworks}));
        job("j", 2, with_limits(template, json!({"google.com/tpu": 4}))).to_string()
    };
    assert_found(&on_tpus("vllm"), WARNED, &["needs Ray"]);
    assert_quiet(&on_tpus("ray,vllm"));
}

#[test]
fn a_flag_that_a_vllm_follower_cannot_take_is_rejected_only_where_admission_cannot_remove_it() {
    let script = |flags: &str| format!("sh: vllm serve m $ROLLCALL_VLLM_ARGS {flags}");
    assert_cases("vllm", 8, REJECTED, &[(&script("--grpc"), "--grpc"), (&script("-asc 4"), "-asc")]);
    assert_cases("vllm", 8, WARNED, &[(&script("--api-server-count=1"), "--api-server-count")]);
    let valid = [
        "vllm serve m $(ROLLCALL_VLLM_ARGS) --grpc --api-server-count 4",
        &script("--grpc-port 1"),
        &script("-dp 24 --data-parallel-hybrid-lb --api-server-count 4"),
        "sh: [ $ROLLCALL_NODE_RANK = 0 ] && HEAD=--grpc; vllm serve m $ROLLCALL_VLLM_ARGS $HEAD",
    ];
    assert_valid("vllm", 8, &valid);
}

#[test]
fn ray_runs_its_command_in_the_head_alone_once_exactly_its_number_of_nodes_has_joined() {
    let on_ray = |line: &str| format!("sh: ray symmetric-run $ROLLCALL_RAY_ARGS -- {line}; true");
    let valid = ["sglang serve --use-ray --nnodes 3", "sglang serve $ROLLCALL_SGLANG_ARGS --use-ray"].map(on_ray);
    assert_valid("ray,sglang", 8, &valid.each_ref().map(String::as_str));
    assert_cases("ray,sglang", 8, WARNED, &[(&on_ray("sglang serve $ROLLCALL_SGLANG_ARGS"), "--use-ray")]);
    assert_cases("ray", 8, REJECTED, &[("ray symmetric-run --address j-0.j:1 --min-nodes 2 -- a", "--min-nodes=2")]);
    assert_valid("ray", 8, &["sh: ray symmetric-run --address j-0.j:1 --min-nodes 1 -- a; true"]);
}

#[test]
fn an_engine_whose_size_comes_from_uncounted_gpus_gets_a_warning() {
    let claiming = |engine: &str, annotations: Value, size: &str| {
        let line = format!("{engine} serve m $(ROLLCALL_{}_ARGS) --tensor-parallel-size={size}", engine.to_uppercase());
        let main = main_with(merged(container(&line), json!({"resources": {"claims": [{"name": "gpus"}]}})));
        let claims = json!({"spec": {"resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "eight"}]}});
        let template = template(merged(annotations, json!({"rollcall.dev/frameworks": engine})));
        job("j", 2, merged(merged(template, main), claims)).to_string()
    };
    for engine in ["vllm", "sglang"] {
        assert_found(&claiming(engine, json!({}), "$(ROLLCALL_WORLD_SIZE)"), WARNED, &["rollcall.dev/slots"]);
        assert_quiet(&claiming(engine, json!({"rollcall.dev/slots": "8"}), "$(ROLLCALL_WORLD_SIZE)"));
        assert_quiet(&claiming(engine, json!({}), "16"));
    }
}

#[test]
fn a_probe_on_a_port_that_only_the_head_opens_gets_a_warning() {
    let probed = |frameworks: &str, args: Value, port: Value| {
        let ports = json!([{"name": "http", "containerPort": 81}]);
        let container = json!({"args": args, "ports": ports, "readinessProbe": {"tcpSocket": {"port": port}}});
        job("j", 2, running(frameworks, 1, container)).to_string()
    };
    assert_found(&probed("torch", json!(["torchrun", "a.py"]), json!(29500)), WARNED, &["29500"]);
    // Admission removes an engine's probe from its followers.
    assert_quiet(&probed("vllm", json!(["--model=m", "$(ROLLCALL_VLLM_ARGS)", "--port=81"]), json!("http")));
    assert_quiet(&probed("sglang", json!(["$(ROLLCALL_SGLANG_ARGS)", "--port=81"]), json!(81)));
}

#[test]
fn mpirun_is_validated_against_the_slots_in_every_kind() {
    let jobs = |line: &str| {
        let launcher = main_with(container(line));
        let mpi = running("mpi", 2, json!({}));
        let of_own_kind = json!({"spec": {"slotsPerWorker": 2, "launcherTemplate": launcher}});
        [merged(mpijob("j", 2), of_own_kind), set_of(running("mpi", 2, container(line)), mpi)]
    };
    for job in jobs("sh: mpiexec --allow-run-as-root -mca a b -x C --np 5 a") {
        assert_found(&job.to_string(), WARNED, &["5 processes", "for 4"]);
    }
    for line in ["mpirun -n 4 a -n 100", "mpirun --bind-to none a -n 100", "mpirun -np 8 --map-by :OVERSUBSCRIBE a"] {
        jobs(line).iter().for_each(|job| assert_quiet(&job.to_string()));
    }
}

#[test]
fn each_kind_numbers_its_pods_in_its_own_way() {
    for job in of_every_kind(&main_with(container("torchrun --node-rank=0 a.py"))).iter().take(4) {
        assert_found(&job.to_string(), REJECTED, &["--node-rank=0"]);
    }
    let torchrun = |flags: &str| running("torch", 1, container(&format!("torchrun {flags} a.py")));
    let pair = set_of(torchrun("--node-rank=0 --master-addr=localhost"), torchrun("--node-rank=1"));
    assert_quiet(&pair.to_string());
    let three = merged(pair, json!({"spec": {"leaderWorkerTemplate": {"size": 3}}}));
    assert_found(&three.to_string(), REJECTED, &["workerTemplate.spec.containers[0]: \"--node-rank=1\""]);

    let by_index = torchrun("--node-rank=$(JOB_COMPLETION_INDEX)");
    assert_quiet(&job_set("j", &[replicated("w", 1, 4, by_index.clone())]).to_string());
    assert_found(&job_set("j", &[replicated("w", 2, 2, by_index)]).to_string(), REJECTED, &["--node-rank"]);
    // The head is listed last, and the job works all the same.
    let reversed = [("w", 1), ("m", 0)]
        .map(|(name, rank)| replicated(name, 1, 1, torchrun(&format!("--node-rank={rank} --master-addr=j-m-0-0.j"))));
    assert_eq!(preview(&["-"], job_set("j", &reversed).to_string()).code, Some(0));
}

#[test]
fn a_bad_command_is_rejected_only_when_the_user_creates_the_object() {
    let webhook = &ControlPlane::shared().webhook;
    let [roles, set, job, job_set, _] = of_every_kind(&main_with(container("torchrun --standalone a.py")));
    let [_, valid_set, ..] = of_every_kind(&json!({}));
    let [set, job, job_set, valid_set] = [set, job, job_set, valid_set].map(|parent| webhook.mutate(&parent).accepts());
    for parent in [&roles, &set, &job, &job_set] {
        webhook.validate(parent).rejects(&["--standalone"]);
        webhook.validate_update(parent, parent).warns(&["--standalone"]);
    }
    webhook.validate_update(&valid_set, &set).warns(&["--standalone"]);
    webhook.validate_update(&disaggregated(&valid_set), &roles).warns(&["--standalone"]);

    let of_role = merged(set, json!({"metadata": {"labels": {"disaggregatedset.x-k8s.io/name": "d"}}}));
    webhook.validate(&of_role).warns(&["--standalone"]);
    webhook.validate(&jobs_of(&job_set, 1)[0]).accepts();
    let pod = webhook.mutate(&pods_of(&job)[1]).accepts();
    webhook.validate(&pod).accepts();
}

#[test]
fn the_users_command_is_validated_when_the_agent_wraps_it() {
    let restarting = |line: &str| {
        let restart = json!({"metadata": {"annotations": {"rollcall.dev/restart": "group"}}});
        job("j", 2, merged(running("accelerate", 2, container(line)), restart)).to_string()
    };
    assert_found(&restarting("torchrun --standalone a.py"), REJECTED, &["--standalone"]);
    assert_quiet(&restarting("sh: torchrun a.py --try=$ROLLCALL_ATTEMPT"));
    assert_found(
        &restarting("torchrun a.py --try=$(ROLLCALL_ATTEMPT)"),
        WARNED,
        &["$(ROLLCALL_ATTEMPT) is not defined"],
    );
    let valid = restarting("accelerate launch $(ROLLCALL_ACCELERATE_ARGS) a.py");
    let pods = yaml(&preview(&["--strict", "-o", "json", "-"], valid).success()).remove(0);
    let command = pods["items"][1]["spec"]["containers"][0]["command"].to_string();
    assert_has(
        &command,
        &["rollcall\",", r#""accelerate","launch","--multi_gpu","--num_machines","2""#, r#""standard","a.py"]"#],
    );
}

#[test]
fn at_apply_a_cron_job_gets_a_warning_at_most() {
    let ns = ControlPlane::shared().api.namespace("cron");
    let apply = |manifest: &str| ns.kubectl(&["create", "--dry-run=server", "--filename=-"], manifest);
    let standalone = read("cronjob.ok").replace("[torchrun,", "[torchrun, --standalone,");
    for (manifest, fragments) in [(read("cronjob"), "spec.jobTemplate.spec.parallelism"), (standalone, "--standalone")]
    {
        assert_found(&manifest, REJECTED, &[fragments]);
        let output = apply(&manifest);
        assert_has(&output.stderr, &["Warning", fragments]);
        output.success();
    }
    assert_eq!(apply(&read("cronjob.ok")).stderr, "");
    assert_has(&preview(&["-"], read("cronjob.ok")).success(), &["CronJob default/nightly", "nightly-00000000-1"]);

    let unreadable = merged(yaml(&read("cronjob")).remove(0), json!({"spec": 1}));
    Rollcall::shared().validate(&unreadable).warns(&["cannot read this CronJob"]);
}

#[test]
fn preview_checks_the_services_in_its_input_against_the_pods() {
    let service = |name: &str, spec: Value| json!({"kind": "Service", "metadata": {"name": name}, "spec": spec});
    let waiting = job("j", 2, template(json!({"rollcall.dev/wait-for": "group"})));
    let names = service("j", json!({"clusterIP": "None", "selector": {"batch.kubernetes.io/job-name": "j"}}));
    assert_quiet(&format!("{waiting}\n{names}"));
    assert_quiet(&format!("{waiting}\n{}", merged(names, json!({"spec": {"publishNotReadyAddresses": true}}))));

    let engine = running("sglang", 1, container("sglang serve $(ROLLCALL_SGLANG_ARGS)"));
    let front = |selector: Value| service("front", json!({"selector": prefixed(selector), "ports": [{"port": 1}]}));
    let [set, job] = [set_of(engine.clone(), engine.clone()), job("j", 2, engine)];
    let by_job = |name: &str| service("front", json!({"selector": {"job-name": name}, "ports": [{"port": 1}]}));
    for (parent, service, fragments) in [
        (&set, front(json!({"name": "old", "worker-index": "0"})), "selects none"),
        (&set, front(json!({"name": "j", "example.com/role": "leader"})), "selects none"),
        (&job, by_job("old"), "selects none"),
        (&job, by_job("j"), "selects followers"),
        (&job, service("sglang", json!({})), "SGLANG_PORT"),
    ] {
        assert_found(&format!("{parent}\n{service}"), WARNED, &[fragments]);
    }
    let metrics = merged(front(json!({"name": "j"})), json!({"spec": {"ports": [{"name": "metrics", "port": 2}]}}));
    let of_second_group = front(json!({"name": "j", "group-index": "1", "worker-index": "0"}));
    for service in [metrics, of_second_group, front(json!({"example.com/app": "other"}))] {
        assert_quiet(&format!("{set}\n{service}"));
    }
}

#[test]
fn preview_refers_a_kubeflow_mpi_job_to_the_documentation() {
    let theirs = json!({"apiVersion": "kubeflow.org/v2beta1", "kind": "MPIJob", "metadata": {"name": "theirs"}});
    assert_found(&theirs.to_string(), WARNED, &["docs/mpi.md"]);
    assert!(project("docs/mpi.md").exists());
}
