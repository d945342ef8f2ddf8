//! The environment variables that torchrun would give to the rank in each slot of a pod.

use super::tree::TORCHRUN_VARIABLE;
use crate::contract::supervisor::{RANK_VARIABLES, Slots};
use std::{env, process::Command};

/// Gives `command` the variables of the rank in the slot `local_rank`, and returns that rank.
pub fn assign(slots: Slots, local_rank: u32, command: &mut Command) -> u32 {
    let Slots { count, node_rank, nodes } = slots;
    let (rank, world_size) = (node_rank.saturating_mul(count).saturating_add(local_rank), nodes.saturating_mul(count));
    let others = [
        ("GROUP_RANK", node_rank),
        ("ROLE_RANK", rank),
        ("GROUP_WORLD_SIZE", nodes),
        ("ROLE_WORLD_SIZE", world_size),
        ("TORCHELASTIC_RESTART_COUNT", 0),
        ("TORCHELASTIC_MAX_RESTARTS", 0),
    ];
    let numbers = RANK_VARIABLES.into_iter().zip([rank, local_rank, world_size, count]).chain(others);
    command.envs(numbers.map(|(name, number)| (name, number.to_string())));
    // No launcher hosts the rendezvous store, so rank 0 must.
    command.env("TORCHELASTIC_USE_AGENT_STORE", "False");

    let defaults = [
        // This variable tells frameworks such as Lightning to start no processes of their own.
        (TORCHRUN_VARIABLE, "none"),
        ("ROLE_NAME", "default"),
        ("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1"),
        // torchrun runs `python -u`.
        ("PYTHONUNBUFFERED", "1"),
    ];
    let threads = (count > 1).then_some(("OMP_NUM_THREADS", "1"));
    command.envs(defaults.into_iter().chain(threads).filter(|(name, _)| env::var_os(name).is_none()));
    rank
}
