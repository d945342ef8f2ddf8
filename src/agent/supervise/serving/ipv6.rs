//! Gives vLLM and SGLang the head's IP in place of its name, in a pod that has no IPv4 address.
//!
//! Both engines enable IPv6 in their ZeroMQ sockets only for a literal address, and admission cannot know the head's.

use crate::contract::serving::{SGLANG_FLAGS, SGLANG_HEAD_FLAG, VLLM_FLAGS, VLLM_HEAD_FLAG};
use std::{env, ffi::OsString, net::IpAddr};

/// A program's command line, and the variables that differ from the agent's.
pub struct Invocation {
    pub argv: Vec<OsString>,
    pub variables: Vec<(&'static str, String)>,
}

/// How to run `argv` in a pod with `own_ips`, whose head has this `name` and this `ip`.
pub fn invocation(argv: &[OsString], own_ips: &[IpAddr], name: &str, ip: Option<IpAddr>) -> Invocation {
    let mut invocation = Invocation { argv: argv.to_vec(), variables: Vec::new() };
    let Some(ip) = ip.filter(|ip| ip.is_ipv6() && own_ips.iter().all(IpAddr::is_ipv6)) else { return invocation };
    let engines = [(VLLM_FLAGS, VLLM_HEAD_FLAG, ip.to_string()), (SGLANG_FLAGS, SGLANG_HEAD_FLAG, format!("[{ip}]"))];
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
