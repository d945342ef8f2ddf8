//! `accelerate`: the flags that make `accelerate launch` run across the group. This framework includes `torch`.

use super::{Target, torch};
use crate::model::pod::{
    ContainerRef,
    env::{Var, var},
    shell,
};

pub const FLAGS: &str = "ROLLCALL_ACCELERATE_ARGS";

/// The flags that select a launch mode. `--multi_gpu` would conflict with them, or override the config file.
const MODES: [&str; 6] = ["config_file", "use_fsdp", "use_deepspeed", "use_megatron_lm", "cpu", "tpu"];

/// Returns `None` for a pod without a rank.
pub fn variables(target: &Target<'_>) -> Option<Vec<Var<'static>>> {
    let container = target.container;
    let rank = target.member.rank()?;
    let nodes = target.member.ranks().len() as u64;
    let processes = nodes * u64::from(target.slots);
    let (address, port) = torch::master(target);
    // Despite its name, `--multi_gpu` starts one process per slot on any kind of device.
    let mode = if processes > 1 && !has_mode(container) { "--multi_gpu " } else { "" };
    // DeepSpeed's other launchers reach the pods by SSH.
    let flags = format!(
        "{mode}--num_machines {nodes} --num_processes {processes} --machine_rank {rank} --main_process_ip {address} \
         --main_process_port {port} --deepspeed_multinode_launcher standard"
    );
    let mut variables = vec![var(FLAGS, flags)];
    // Without this variable, an `Accelerator()` that finds no accelerator ignores the other pods.
    variables.extend((!container.may_have_accelerators()).then(|| var("ACCELERATE_USE_CPU", "true")));
    Some(variables)
}

/// Whether the launcher gets one of [`MODES`], directly or through a variable. Arguments after a script's name belong
/// to the script.
fn has_mode(container: ContainerRef<'_>) -> bool {
    let is_mode = |word: &str| {
        let mut flags = word.split(['=', '"', '\'']).filter_map(|part| part.strip_prefix("--"));
        flags.any(|flag| MODES.contains(&flag.replace('-', "_").as_str()))
    };
    let mut in_script_arguments = false;
    let in_command = container.texts().flat_map(shell::words).any(|word| {
        let may_launch = word.ends_with("launch") || word.ends_with(".sh") || word.starts_with('$');
        in_script_arguments = (in_script_arguments || word.contains(".py")) && !may_launch;
        !in_script_arguments && is_mode(word)
    });
    let mut values = container.variables().iter().filter_map(|own| own.literal());
    in_command || values.any(|value| value.split_whitespace().any(is_mode))
}
