//! Gives the program the head's IP in place of its name, where the name would not work. Admission cannot know that IP.
//!
//! - If only ready pods have DNS names, the head has none when the programs start, and resolvers cache that answer.
//! - In a pod that has no IPv4 address, vLLM and SGLang enable IPv6 in their ZeroMQ sockets only for a literal address.

use super::config::Config;
use crate::contract::serving::{RAY_FLAGS, RAY_HEAD_FLAG, SGLANG_FLAGS, SGLANG_HEAD_FLAG, VLLM_FLAGS, VLLM_HEAD_FLAG};
use std::{env, ffi::OsString, net::IpAddr};

/// The variables in which admission gives the head's name, with or without a port.
const VARIABLES: [&str; 5] =
    ["ROLLCALL_HEAD_ADDRESS", "MASTER_ADDR", "PET_MASTER_ADDR", "PET_RDZV_ENDPOINT", "JAX_COORDINATOR_ADDRESS"];

/// A program's command line, and the variables that differ from the agent's.
pub struct Invocation {
    pub argv: Vec<OsString>,
    pub variables: Vec<(&'static str, String)>,
}

/// How to run the program in a group whose head has this `ip`.
pub fn invocation(Config { command, flags, pod, .. }: &Config, ip: Option<IpAddr>) -> Invocation {
    let (name, mut invocation) = (&flags.head_address, Invocation { argv: command.clone(), variables: Vec::new() });
    let has_no_name = pod.barrier().names_need_readiness();
    let is_ipv6_only = |ip: &IpAddr| ip.is_ipv6() && pod.own_ips.iter().all(IpAddr::is_ipv6);
    let Some(ip) = ip.filter(|ip| has_no_name || is_ipv6_only(ip)) else { return invocation };
    let before_port = if ip.is_ipv6() { format!("[{ip}]") } else { ip.to_string() };
    let mut engines =
        vec![(VLLM_FLAGS, VLLM_HEAD_FLAG, ip.to_string()), (SGLANG_FLAGS, SGLANG_HEAD_FLAG, before_port.clone())];
    if has_no_name {
        invocation.variables.extend(VARIABLES.into_iter().filter_map(|variable| {
            match env::var(variable).ok()?.strip_prefix(name)? {
                "" => Some((variable, ip.to_string())),
                port => port.starts_with(':').then(|| (variable, format!("{before_port}{port}"))),
            }
        }));
        engines.push((RAY_FLAGS, RAY_HEAD_FLAG, before_port));
    }
    for (variable, flag, literal) in engines {
        let Ok(flags) = env::var(variable) else { continue };
        invocation.variables.push((variable, replace(&flags, "", flag, name, &literal)));
        let mut previous = String::new();
        for argument in &mut invocation.argv {
            let Some(text) = argument.to_str().map(str::to_owned) else { continue };
            *argument = replace(&text, &previous, flag, name, &literal).into();
            previous = text;
        }
    }
    invocation
}

/// Replaces `name` where it is the value of `flag`, which is either in the `text` or is the `previous` argument.
fn replace(text: &str, previous: &str, flag: &str, name: &str, literal: &str) -> String {
    let ends_name = |rest: &str| rest.is_empty() || rest.starts_with([':', ' ', '\n', ';']);
    if let Some(rest) = text.strip_prefix(name).filter(|rest| previous == flag && ends_name(rest)) {
        return format!("{literal}{rest}");
    }
    match text.split_once(&format!("{flag} {name}")) {
        Some((before, rest)) if ends_name(rest) => format!("{before}{flag} {literal}{rest}"),
        _ => text.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_value_of_the_engines_flag_is_replaced() {
        let replaced = |previous: &str, text: &str| replace(text, previous, "--addr", "h.s", "[fd::1]");
        assert_eq!(replaced("--addr", "h.s:20000"), "[fd::1]:20000");
        assert_eq!(replaced("-c", "serve --addr h.s --x"), "serve --addr [fd::1] --x");
        for (previous, text) in [("--other", "h.s"), ("--addr", "h.s.svc"), ("-c", "serve --addr h.s2")] {
            assert_eq!(replaced(previous, text), text);
        }
    }
}
