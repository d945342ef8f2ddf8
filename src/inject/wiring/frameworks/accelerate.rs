//! `accelerate`: the flags by which `accelerate launch` spreads over the group. It comes with `torch`.

use super::{Target, torch};
use crate::model::pod::{
    ContainerRef,
    env::{Var, var},
    shell,
};

pub const FLAGS: &str = "ROLLCALL_ACCELERATE_ARGS";

/// The flags that choose a way to launch. `--multi_gpu` would clash with each, or override its file.
const MODES: [&str; 6] = ["config_file", "use_fsdp", "use_deepspeed", "use_megatron_lm", "cpu", "tpu"];

/// A pod that has no rank gets none.
pub fn variables(target: &Target<'_>) -> Option<Vec<Var<'static>>> {
    let container = target.container;
    let rank = target.member.rank()?;
    let nodes = target.member.ranks().len() as u64;
    let processes = nodes * u64::from(target.slots);
    let (address, port) = torch::master(target);
    // Whatever the devices, this is the flag that starts a process for each slot.
    let mode = if processes > 1 && !has_mode(container) { "--multi_gpu " } else { "" };
    // DeepSpeed's other launchers reach the pods by SSH.
    let flags = format!(
        "{mode}--num_machines {nodes} --num_processes {processes} --machine_rank {rank} --main_process_ip {address} \
         --main_process_port {port} --deepspeed_multinode_launcher standard"
    );
    let mut variables = vec![var(FLAGS, flags)];
    // Without this, an `Accelerator()` that finds no device ignores its peers.
    variables.extend((!container.has_devices()).then(|| var("ACCELERATE_USE_CPU", "true")));
    Some(variables)
}

/// Whether the launcher is given one of [`MODES`], itself or in a variable. What follows a script's name is the script's.
fn has_mode(container: ContainerRef<'_>) -> bool {
    let is_mode = |word: &str| {
        let mut flags = word.split(['=', '"', '\'']).filter_map(|part| part.strip_prefix("--"));
        flags.any(|flag| MODES.contains(&flag.replace('-', "_").as_str()))
    };
    let mut is_scripts = false;
    let in_command = container.texts().flat_map(shell::words).any(|word| {
        let may_launch = word.ends_with("launch") || word.ends_with(".sh") || word.starts_with('$');
        is_scripts = (is_scripts || word.contains(".py")) && !may_launch;
        !is_scripts && is_mode(word)
    });
    let mut values = container.variables().iter().filter_map(|own| own.literal());
    in_command || values.any(|value| value.split_whitespace().any(is_mode))
}
