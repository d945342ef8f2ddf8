//! The launcher definitions for training: torchrun, Accelerate, DeepSpeed, plain Python, JAX and MPI.

use super::table::{Call, Launcher, Problem, SettingKind::*, flag, variable};
use crate::{
    inject::rules::command::{Program, Syntax},
    model::group::Framework,
};

const ENDPOINT: &[&str] = &["--rdzv-endpoint"];

pub static TORCHRUN: Launcher = Launcher {
    names: &["torchrun", "torch.distributed.run", "torch.distributed.launch"],
    frameworks: &[Framework::Torch],
    syntax: Syntax::Switches(&[
        "--standalone",
        "-m",
        "--module",
        "--no-python",
        "--run-path",
        "--virtual-local-rank",
        "--use-env",
    ]),
    settings: &[
        flag(Standalone, &["--standalone"]).or_variable("PET_STANDALONE"),
        flag(Nodes, &["--nnodes"]).or_variable("PET_NNODES"),
        flag(PodProcesses, &["--nproc-per-node"]).or_variable("PET_NPROC_PER_NODE"),
        flag(Rank, &["--node-rank"]).or_variable("PET_NODE_RANK").when(|call| backend(call) == "static"),
        flag(Head, &["--master-addr"]).or_variable("PET_MASTER_ADDR").when(uses_master_address),
        flag(HeadPort, &["--master-port"]).or_variable("PET_MASTER_PORT").when(uses_master_address),
        flag(Head, ENDPOINT).or_variable("PET_RDZV_ENDPOINT").when(|call| backend(call) == "static"),
        flag(Rendezvous, ENDPOINT).or_variable("PET_RDZV_ENDPOINT").when(|call| backend(call) == "c10d"),
    ],
    misuse: |_| None,
};

fn backend<'a>(call: &Call<'a>) -> &'a str {
    call.value(&["--rdzv-backend"], "PET_RDZV_BACKEND").unwrap_or("static")
}

fn uses_master_address(call: &Call<'_>) -> bool {
    backend(call) == "static" && call.value(ENDPOINT, "PET_RDZV_ENDPOINT").is_none()
}

/// When configured for one machine, Accelerate delegates to torchrun, which reads `PET_*`.
pub static ACCELERATE: Launcher = Launcher {
    names: &["accelerate launch", "accelerate-launch", "accelerate.commands.launch"],
    frameworks: &[Framework::Torch],
    syntax: Syntax::Switches(&[
        "-q",
        "--quiet",
        "--debug",
        "--cpu",
        "--multi-gpu",
        "--tpu",
        "--use-deepspeed",
        "--use-fsdp",
        "--use-megatron-lm",
        "--use-parallelism-config",
        "--enable-cpu-affinity",
        "--dynamo-use-fullgraph",
        "--dynamo-use-dynamic",
        "--dynamo-use-regional-compilation",
        "--same-network",
        "-m",
        "--module",
        "--no-python",
        "--tpu-cluster",
        "--no-tpu-cluster",
        "--tpu-use-sudo",
        "--downcast-bf16",
        "--fp8-use-autocast-during-eval",
    ]),
    settings: &[
        flag(Nodes, MACHINES).when(has_machines),
        flag(Rank, &["--machine-rank"]).when(|call| has_machines(call) && backend(call) == "static"),
        flag(Head, &["--main-process-ip"]).when(has_machines),
        flag(Processes, &["--num-processes"]).when(has_machines),
        flag(PodProcesses, &["--num-processes"]).when(is_left_to_torchrun),
        variable(Head, "PET_MASTER_ADDR").when(is_left_to_torchrun),
    ],
    misuse: accelerate_runs_alone,
};

/// Without a launch mode or several devices, Accelerate starts one process, which inherits the pod's variables.
fn accelerate_runs_alone(call: &Call<'_>) -> Option<Problem> {
    let modes =
        ["--multi-gpu", "--use-deepspeed", "--use-fsdp", "--use-megatron-lm", "--config-file", "--mpirun-hostfile"];
    let has_devices = call.container.may_have_accelerators();
    let is_on_cpu = call.flags.has(&["--cpu"]);
    let is_one_process = call.lacks(&modes) && (is_on_cpu || !has_devices || call.container.gpus() == 1);
    let has_no_rank = call.slots > 1 && !call.may_have("RANK");
    let meets_on_localhost = call.number(&["--num-processes"]).is_some_and(|processes| processes > 1)
        && call.lacks(&["--main-process-ip", "--machine-rank"]);

    let advice = "use the framework accelerate, with $(ROLLCALL_ACCELERATE_ARGS) before the script and no --cpu";
    if is_one_process && (has_no_rank || meets_on_localhost) {
        return Some(Problem::fatal(call.name(), format!("would not connect to the other pods: {advice}")));
    }
    // With several machines, Accelerate overrides torchrun's `PET_*` variables, even with flags that are unset.
    if has_machines(call) && call.lacks(&["--config-file", "--mpirun-hostfile", "--deepspeed-hostfile"]) {
        let needed = ["--machine-rank", "--main-process-ip"].into_iter().skip(is_one_process.into());
        let missing: Vec<String> =
            needed.filter(|flag| call.lacks(&[flag])).map(|flag| flag[2..].replace('-', "_")).collect();
        if !missing.is_empty() {
            let text = format!("has --num_machines but no --{}: {advice}", missing.join(" and no --"));
            return Some(Problem::likely(call.name(), text));
        }
    }
    // Without a device, `Accelerator()` ignores the other pods unless CPU training is requested explicitly.
    let may_ignore_peers = is_one_process && !has_devices && !is_on_cpu;
    let lacks_flags = call.uses(Framework::Accelerate) && call.lacks(&["--num-machines", "--multi-gpu"]);
    (may_ignore_peers || lacks_flags)
        .then(|| Problem::likely(call.name(), format!("might not connect to the other pods: {advice}")))
}

const MACHINES: &[&str] = &["--num-machines"];

fn has_machines(call: &Call<'_>) -> bool {
    call.number(MACHINES).is_some_and(|machines| machines > 1)
}

fn is_left_to_torchrun(call: &Call<'_>) -> bool {
    call.number(MACHINES) == Some(1) || call.lacks(&["--num-machines", "--config-file"])
}

/// DeepSpeed overwrites every variable that describes the group, and learns of other hosts only from a hostfile.
pub static DEEPSPEED: Launcher = Launcher {
    names: &["deepspeed", "ds", "deepspeed.launcher.runner"],
    frameworks: &[Framework::Torch, Framework::Mpi],
    syntax: Syntax::Switches(&[
        "--module",
        "--no-python",
        "--no-local-rank",
        "--no-ssh",
        "--no-ssh-check",
        "--force-multi",
        "--save-pid",
        "--bind-cores-to-rank",
        "-q",
        "--quiet",
    ]),
    settings: &[
        flag(PodProcesses, &["--num-gpus", "--num-accelerators"]),
        flag(Rank, &["--node-rank"]).when(|call| call.flags.has(&["--no-ssh"])),
        flag(Head, &["--master-addr"]).when(|call| call.flags.has(&["--no-ssh"])),
    ],
    misuse: |call| {
        let has_default = call.container.mentions("/job/")
            || ["/job", "/job/hostfile"].into_iter().any(|path| call.container.volume_at(path).is_some());
        let text =
            "has no --hostfile, so its pod would train alone: use the framework torch and run the script with torchrun";
        (call.lacks(&["--hostfile", "-H"]) && !has_default).then(|| Problem::fatal(call.name(), text))
    },
};

/// Any other Python program, if it is the last thing that the container runs.
pub static PYTHON: Launcher = Launcher {
    names: &[],
    frameworks: &[Framework::Torch],
    syntax: Syntax::Own,
    settings: &[
        variable(Head, "MASTER_ADDR").when(uses_env_variables),
        variable(Rank, "RANK").when(|call| uses_env_variables(call) && call.slots == 1),
        variable(Nodes, "WORLD_SIZE").when(|call| uses_env_variables(call) && is_one_process(call)),
        variable(Rank, "NODE_RANK").when(|call| uses_env_variables(call) && call.slots > 1),
    ],
    misuse: |call| {
        // PyTorch/XLA starts a process for each chip by itself.
        let has_no_rank = !call.may_have("RANK") && !call.container.wants_tpus();
        let text = format!(
            "starts one process in a pod with {} slots, and gets no RANK variable: run the script with torchrun",
            call.slots
        );
        (call.slots > 1 && has_no_rank && uses_env_variables(call)).then(|| Problem::likely(call.name(), text))
    },
};

fn uses_env_variables(call: &Call<'_>) -> bool {
    !call.flags.may_have_more && !call.program.is_some_and(has_node_arguments)
}

/// Whether the arguments mention nodes or ranks. Such a program, for example one that uses Lightning, manages its own
/// processes. LoRA's rank is unrelated.
pub fn has_node_arguments(program: &Program) -> bool {
    let has_hint = |word: &String| {
        ["nodes", "rank", "world", "master", "dist"].iter().any(|hint| {
            word.split(['-', '_', '.', '=']).any(|part| part == *hint || part.strip_prefix('n') == Some(hint))
        })
    };
    program.arguments.iter().filter(|word| !word.contains("lora")).any(has_hint)
}

/// Without a GPU, a program may start more processes than its pod has slots, and count them in `WORLD_SIZE`.
fn is_one_process(call: &Call<'_>) -> bool {
    call.slots == 1 && (call.container.gpus() == 1 || call.variable("WORLD_SIZE") == Some("1"))
}

/// JAX reads these variables in any program. On TPUs it counts slices and processes instead of ranks.
pub static JAX: Launcher = Launcher {
    names: &[],
    frameworks: &[Framework::Jax],
    syntax: Syntax::Own,
    settings: &[
        variable(Head, "JAX_COORDINATOR_ADDRESS").when(|call| !call.container.wants_tpus()),
        variable(Rank, "JAX_PROCESS_ID").when(|call| !call.container.wants_tpus()),
        variable(Nodes, "JAX_NUM_PROCESSES").when(|call| !call.container.wants_tpus() && call.slots == 1),
    ],
    misuse: |_| None,
};

/// The flags of Open MPI, MPICH, Intel MPI and Horovod. Parsing stops after an unlisted flag that takes a value.
pub static MPIRUN: Launcher = Launcher {
    names: &["mpirun", "mpiexec", "mpiexec.hydra", "horovodrun"],
    frameworks: &[Framework::Mpi],
    syntax: Syntax::Values(
        &[
            "-np",
            "-n",
            "-c",
            "-x",
            "-N",
            "-npernode",
            "-ppn",
            "-bind-to",
            "-map-by",
            "-rank-by",
            "-wdir",
            "-prefix",
            "-hostfile",
            "-machinefile",
            "-f",
            "-host",
            "-hosts",
            "-H",
        ],
        &["-mca", "-gmca", "-prtemca", "-genv", "-env"],
    ),
    settings: &[flag(Processes, &["-np", "-n", "-c"]).when(|call| {
        let is_allowed = ["oversubscribe", "OVERSUBSCRIBE"].iter().any(|word| call.container.mentions(word));
        let has_own_hosts = call.flags.get(&["-hostfile", "-machinefile", "-f", "-host", "-hosts", "-H"]);
        !is_allowed && has_own_hosts.is_none_or(|(_, hosts)| hosts.starts_with("/etc/mpi/"))
    })],
    misuse: |_| None,
};
