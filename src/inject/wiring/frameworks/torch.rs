//! `torch`: torchrun reads each of its flags from a `PET_` variable, so it needs none on its command line.

use super::Target;
use crate::model::pod::{
    ContainerRef,
    env::{Value, Var, pod_ip, var},
    shell,
};

const PORT: &str = "29500";
/// How long torchrun waits by default between passing SIGTERM to its workers and killing them.
const DEFAULT_SHUTDOWN_SECONDS: u32 = 30;

/// Returns `None` for a pod without a rank.
pub fn variables(target: &Target<'_>) -> Option<Vec<Var<'static>>> {
    let Target { member, container, head, .. } = *target;
    let rank = member.rank()?;
    let nodes = member.ranks().len();
    let mut variables = vec![
        var("PET_NNODES", nodes.to_string()),
        var("PET_NODE_RANK", rank.to_string()),
        var("PET_NPROC_PER_NODE", target.slots.to_string()),
        with_alias("PET_MASTER_ADDR", "MASTER_ADDR", head, container),
        with_alias("PET_MASTER_PORT", "MASTER_PORT", PORT, container),
        with_alias("MASTER_ADDR", "PET_MASTER_ADDR", head, container),
        with_alias("MASTER_PORT", "PET_MASTER_PORT", PORT, container),
        var("NODE_RANK", rank.to_string()),
        // Launch scripts commonly pass these two to torchrun, with a default of 1.
        var("NNODES", nodes.to_string()),
        var("NPROC_PER_NODE", own_processes(container).unwrap_or(target.slots).to_string()),
    ];
    // The `c10d` backend would otherwise advertise the node's host name, which other nodes may not resolve.
    variables.extend(target.has_host_network.then(|| pod_ip("PET_LOCAL_ADDR")));
    // With several slots, these variables would make a program that starts its own processes believe that it is one of
    // them.
    if target.slots == 1 {
        variables.extend([var("RANK", rank.to_string()), var("WORLD_SIZE", nodes.to_string()), var("LOCAL_RANK", "0")]);
    }
    if target.grace_seconds > DEFAULT_SHUTDOWN_SECONDS {
        variables.push(var("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", target.grace_seconds.to_string()));
    }
    if lacks_endpoint(container) {
        let (address, port) = master(target);
        variables.push(var("PET_RDZV_ENDPOINT", format!("{address}:{port}")));
        // torchrun would otherwise look up the head's name, which may not resolve yet, and its own host name, which
        // on the host network may never resolve.
        variables.extend((address == head).then(|| var("PET_RDZV_CONF", format!("is_host={}", u8::from(rank == 0)))));
    }
    Some(variables)
}

/// The number of processes that the user has told torchrun to start in each pod.
fn own_processes(container: ContainerRef<'_>) -> Option<u32> {
    container.variable("PET_NPROC_PER_NODE")?.literal()?.parse().ok()
}

/// The port that the head listens on, unless a flag or a script file may choose another.
pub fn head_port(target: &Target<'_>) -> Option<u16> {
    let container = target.container;
    let is_chosen_at_runtime = ["PET_MASTER_PORT", "MASTER_PORT"]
        .into_iter()
        .filter_map(|name| container.variable(name))
        .any(|own| own.literal().is_none_or(|value| value.contains('$')));
    let may_choose =
        ["_port", "-port", "MASTER_PORT=", "rdzv_endpoint", "rdzv-endpoint", "RDZV_ENDPOINT", "standalone", ".sh"];
    let is_hidden = !container.has_command() || may_choose.into_iter().any(|text| container.mentions(text));
    master(target).1.parse().ok().filter(|_| !is_chosen_at_runtime && !is_hidden)
}

/// Whether the container uses the `c10d` backend without an endpoint. With the default backend, an injected endpoint
/// would override the user's `--master-addr` and `--master-port`.
fn lacks_endpoint(container: ContainerRef<'_>) -> bool {
    if !container.mentions("c10d") {
        return false;
    }
    let variable = |name: &'static str| container.variable(name).map(|own| [name, own.literal().unwrap_or("$")]);
    let variables = ["PET_RDZV_BACKEND", "PET_RDZV_ENDPOINT"].into_iter().filter_map(variable).flatten();
    let words: Vec<&str> =
        container.texts().flat_map(shell::words).flat_map(|word| word.split('=')).chain(variables).collect();
    let names = |word: &str, setting: &str| word.to_ascii_lowercase().replace('-', "_").contains(setting);
    let may_be_c10d = |value: &str| value.contains("c10d") || value.contains('$');
    words.array_windows().any(|[setting, value]| names(setting, "rdzv_backend") && may_be_c10d(value))
        && !words.iter().any(|word| names(word, "rdzv_endpoint"))
}

/// The rendezvous address and port. The user's own values are used if they are literals.
pub(super) fn master<'a>(target: &Target<'a>) -> (&'a str, &'a str) {
    let own = |names: [&str; 2]| {
        let mut values = names.into_iter().filter_map(|name| target.container.variable(name)?.literal());
        values.find(|value| !value.is_empty() && !value.contains('$'))
    };
    (
        own(["PET_MASTER_ADDR", "MASTER_ADDR"]).unwrap_or(target.head),
        own(["PET_MASTER_PORT", "MASTER_PORT"]).unwrap_or(PORT),
    )
}

/// The variable `name`, with the value that the user gave its `alias`, or else with `default`.
fn with_alias(name: &'static str, alias: &'static str, default: &str, container: ContainerRef<'_>) -> Var<'static> {
    match container.variable(alias).and_then(|own| own.literal()) {
        None | Some("") => var(name, default.to_owned()),
        Some(own) if own.contains(&format!("$({name})")) => var(name, default.to_owned()),
        // The value may refer to the user's other variables, which come after the injected ones.
        Some(own) if own.contains("$(") => Var { name, value: Value::SameAs(alias) },
        Some(own) => var(name, own.to_owned()),
    }
}
