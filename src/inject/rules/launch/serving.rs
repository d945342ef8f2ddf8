//! The launcher definitions for inference: vLLM, SGLang and Ray.

use super::table::{Call, Launcher, Problem, SettingKind::*, flag};
use crate::{
    inject::{
        rules::command::{Command, Program, Syntax},
        wiring,
    },
    model::group::Framework,
};

const VLLM_NODES: &[&str] = &["--nnodes", "-n"];
const API_SERVER: &str = "vllm.entrypoints.openai.api_server";

pub static VLLM: Launcher = Launcher {
    names: &["vllm serve", "vllm.entrypoints.cli.main serve", API_SERVER],
    frameworks: &[Framework::Vllm],
    syntax: Syntax::Own,
    settings: &[
        flag(Nodes, VLLM_NODES).when(uses_node_flags),
        flag(Rank, &["--node-rank", "-r"]).or_default("0").when(uses_node_flags),
        flag(Head, &["--master-addr"]).or_default("127.0.0.1").when(uses_node_flags),
        flag(Rendezvous, &["--data-parallel-address", "-dpa"]).when(|call| call.flags.has(&["--headless"])),
        flag(Processes, &["--tensor-parallel-size", "-tp"]),
        flag(Processes, &["--pipeline-parallel-size", "-pp"]),
        flag(Processes, &["--prefill-context-parallel-size", "-pcp"]),
        flag(Processes, &["--data-parallel-size", "-dp"]).when(uses_node_flags),
    ],
    misuse: |call| {
        if call.name() == API_SERVER && call.flags.has(&["--headless"]) {
            return Some(Problem::likely(API_SERVER, "ignores --headless, so the worker pods fail: use vllm serve"));
        }
        if let Some(problem) = head_only_flag(call) {
            return Some(problem);
        }
        // Ray may be started by a script, and vLLM then finds it.
        let may_start_ray = |program: &Program| program.name == "ray" || program.hides_a_shell();
        let backend = call.flags.get(&["--distributed-executor-backend"]);
        let may_use_ray = call.uses(Framework::Ray)
            || backend.is_some_and(|(_, backend)| backend != "mp")
            || call.command.programs.iter().any(may_start_ray);
        unused(call, VLLM_NODES, "ROLLCALL_VLLM_ARGS").filter(|_| !may_use_ray && !places_ranks_itself(call))
    },
};

fn uses_node_flags(call: &Call<'_>) -> bool {
    call.flags.has(VLLM_NODES) && !places_ranks_itself(call)
}

/// Whether the call distributes data-parallel ranks itself, possibly across groups. A config file may hold any flag.
fn places_ranks_itself(call: &Call<'_>) -> bool {
    let long =
        ["--data-parallel-address", "--data-parallel-rank", "--data-parallel-start-rank", "--data-parallel-backend"];
    call.flags.has(&long) || call.flags.has(&["-dpa", "-dpn", "-dpr", "-dpb", "--config"])
}

/// Reports a flag that makes a `--headless` follower fail, and that admission cannot remove from a script.
fn head_only_flag(call: &Call<'_>) -> Option<Problem> {
    if !call.flags.has(&["--headless"]) || wiring::has_flag_element(call.container) {
        return None;
    }
    let text = "makes a pod with --headless fail: pass it only if $ROLLCALL_NODE_RANK is 0, or write the command as a \
        list with $(ROLLCALL_VLLM_ARGS)";
    if let Some((flag, _)) = call.flags.get(&["--grpc"]) {
        return Some(Problem::fatal(flag, text));
    }
    let (flag, count) = call.flags.get(&["--api-server-count", "-asc"]).filter(|(_, count)| *count != "0")?;
    // Older versions of vLLM accept a count of 1.
    let is_fatal = count.parse::<u32>().is_ok_and(|count| count > 1);
    Some(Problem { is_fatal, ..Problem::likely(flag, text) })
}

/// Whether the `program` follows the `--` of `ray symmetric-run`, which runs it in the head alone.
pub fn runs_on_ray_head(command: &Command<'_>, program: &Program) -> bool {
    let later = command.programs.iter().skip_while(|other| !std::ptr::eq(*other, program)).skip(1);
    let mut entry_points = later.filter_map(|other| other.called_as("ray symmetric-run"));
    entry_points.any(|words| words.iter().skip_while(|word| *word != "--").any(|word| word.contains(&program.name)))
}

/// Reports an engine that Ray runs in the head alone, but that would wait for followers in the other pods.
pub fn misuse_on_ray(call: &Call<'_>) -> Option<Problem> {
    let (flag, fix) = match call.launcher.frameworks {
        [Framework::Sglang] => ("--use-ray", "add --use-ray"),
        [Framework::Vllm] => ("--distributed-executor-backend", "remove it, and add $(ROLLCALL_VLLM_ARGS)"),
        _ => return None,
    };
    let text = format!("waits for other pods, but ray symmetric-run runs the engine in the head alone: {fix}");
    let waits = call.number(&["--nnodes"])? > 1 && call.lacks(&[flag, "--config"]);
    waits.then(|| Problem::likely("--nnodes", text))
}

pub static SGLANG: Launcher = Launcher {
    names: &["sglang serve", "sglang.launch_server"],
    frameworks: &[Framework::Sglang],
    syntax: Syntax::Own,
    settings: &[
        flag(Nodes, &["--nnodes"]),
        flag(Rank, &["--node-rank"])
            .or_default("0")
            .when(|call| call.flags.has(&["--nnodes"]) && call.lacks(&["--config"])),
        flag(Head, &["--dist-init-addr", "--nccl-init-addr"]),
        flag(Processes, &["--tp-size", "--tensor-parallel-size"]),
        flag(Processes, &["--pp-size", "--pipeline-parallel-size"]),
    ],
    misuse: |call| unused(call, &["--nnodes", "--config"], "ROLLCALL_SGLANG_ARGS"),
};

pub static RAY: Launcher = Launcher {
    names: &["ray symmetric-run"],
    frameworks: &[Framework::Ray],
    syntax: Syntax::Own,
    settings: &[flag(Rendezvous, &["--address"]), flag(MinNodes, &["--min-nodes"])],
    misuse: |call| unused(call, &["--address"], "ROLLCALL_RAY_ARGS"),
};

/// Reports a call that has none of these `flags`, which the `variable` would provide.
fn unused(call: &Call<'_>, flags: &[&str], variable: &str) -> Option<Problem> {
    let text =
        format!("is missing the multi-node flags, so the pods do not form a group: add $({variable}) to its arguments");
    call.lacks(flags).then(|| Problem::likely(call.name(), text))
}
