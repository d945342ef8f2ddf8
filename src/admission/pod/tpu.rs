//! The variables by which the processes of a TPU slice find each other.

use crate::{
    findings::Findings,
    group::{Member, append_index, keys},
    pod::{
        Container, Slot, Spec, Text,
        env::{self, Var, var},
    },
};
use std::{borrow::Cow, ops::Range};

const HOSTNAMES: &str = "TPU_WORKER_HOSTNAMES";
const WORKER_ID: &str = "TPU_WORKER_ID";
const ADDRESSES: &str = "TPU_PROCESS_ADDRESSES";
const PORT: &str = "TPU_PROCESS_PORT";
const FIRST_PORT: usize = 8476;

/// Hands out the variables of a pod's containers, which must be visited in order.
pub(super) struct Tpus<'a> {
    member: &'a Member<'a>,
    /// Whether the user, or upstream's webhook, has already decided for the whole pod.
    left_alone: bool,
    /// The TPU containers that run side by side, and how many of them have been visited.
    together: Option<Processes<'a>>,
    visited: usize,
    /// The ordinary init container visited last.
    alone: Option<Processes<'a>>,
}

impl<'a> Tpus<'a> {
    pub fn new(member: &'a Member<'a>, spec: &'a Spec<'a>, findings: &mut Findings) -> Self {
        let wants_tpus = |(_, container): &(Slot, &Container<'_>)| container.wants_tpus();
        let running: Vec<_> = spec.running_containers().filter(wants_tpus).collect();
        let first = running.first().copied().or_else(|| spec.all_containers().find(wants_tpus));
        let left_alone = first.is_none_or(|(_, container)| is_configured(container));
        let together =
            if left_alone || running.is_empty() { None } else { Processes::list(member, &running, findings) };
        Self { member, left_alone, together, visited: 0, alone: None }
    }

    pub fn next_variables(
        &mut self,
        slot: Slot,
        container: &'a Container<'a>,
        findings: &mut Findings,
    ) -> Vec<Var<'_>> {
        if self.left_alone || !container.wants_tpus() {
            return Vec::new();
        }
        let (processes, process) = if !container.runs_alone(slot) {
            self.visited += 1;
            (&self.together, self.visited - 1)
        } else if is_configured(container) {
            return Vec::new();
        } else {
            self.alone = Processes::list(self.member, &[(slot, container)], findings);
            (&self.alone, 0)
        };
        processes.as_ref().map(|processes| processes.variables(self.member, process)).unwrap_or_default()
    }
}

fn is_configured(container: &Container<'_>) -> bool {
    container.variable(WORKER_ID).or(container.variable(HOSTNAMES)).is_some()
}

/// The processes of a slice: on each of its hosts, one for each port.
struct Processes<'a> {
    ports: Vec<Cow<'a, str>>,
    hostnames: String,
    addresses: String,
}

impl<'a> Processes<'a> {
    fn list(member: &Member<'_>, containers: &[(Slot, &'a Container<'a>)], findings: &mut Findings) -> Option<Self> {
        let ports: Vec<_> =
            containers.iter().enumerate().map(|(process, found)| port(process, *found, findings)).collect();
        let hosts = member.slice();

        let length = addresses_length(member, &hosts, &ports);
        if !env::fits(ADDRESSES, length) {
            let problem = format_args!(
                "puts {} hosts in one TPU slice, so {ADDRESSES} would pass the 128 KiB with which Linux starts a \
                 container: use smaller subgroups or a shorter name",
                hosts.len()
            );
            findings.invalid(keys::annotation(keys::SIZE), member.layout.size, problem);
            return None;
        }

        let mut hostnames = String::with_capacity(length as usize + 1);
        let mut addresses = String::with_capacity(length as usize + 1);
        let mut host = member.leader.to_owned();
        for index in hosts {
            host.truncate(member.leader.len());
            append_index(&mut host, index);
            host.push('.');
            host.push_str(member.subdomain);
            for port in &ports {
                hostnames.extend([&host, ","]);
                addresses.extend([&host, ":", port, ","]);
            }
        }
        hostnames.pop();
        addresses.pop();
        Some(Self { ports, hostnames, addresses })
    }

    fn variables<'s>(&'s self, member: &'s Member<'s>, process: usize) -> Vec<Var<'s>> {
        let position = member.index.saturating_sub(member.slice().start);
        let id = u64::from(position) * self.ports.len() as u64 + process as u64;
        vec![
            var(HOSTNAMES, &self.hostnames),
            var(WORKER_ID, id.to_string()),
            var("TPU_NAME", member.leader),
            var(ADDRESSES, &self.addresses),
            var(PORT, self.ports.get(process).map_or("", |port| port)),
        ]
    }
}

fn port<'a>(process: usize, (slot, container): (Slot, &'a Container<'a>), findings: &mut Findings) -> Cow<'a, str> {
    let usual = || (FIRST_PORT + process).to_string();
    match container.variable(PORT) {
        None => usual().into(),
        Some(own) if own.value_from.is_none() => Text::or_empty(&own.value).into(),
        Some(_) => {
            let port = usual();
            findings.warn(format_args!(
                "{slot}: {PORT} comes from valueFrom, which admission cannot read, so {ADDRESSES} says {port}: give \
                 it as a value"
            ));
            port.into()
        }
    }
}

/// The length of the address list, worked out in a time that does not depend on the number of hosts.
fn addresses_length(member: &Member<'_>, hosts: &Range<u32>, ports: &[Cow<'_, str>]) -> u64 {
    let count = hosts.len() as u64;
    let at_least = |lowest: u32| u64::from(hosts.end.saturating_sub(lowest.max(hosts.start)));
    // A worker's name ends in a dash, and in a digit for each power of ten that its index reaches.
    let ordinals = at_least(1) + (0..10).map(|power| at_least(10_u32.pow(power))).sum::<u64>();
    let names = count
        .saturating_mul((member.leader.len() + ".".len() + member.subdomain.len()) as u64)
        .saturating_add(ordinals);
    let suffixes: usize = ports.iter().map(|port| ":,".len() + port.len()).sum();
    names.saturating_mul(ports.len() as u64).saturating_add(count.saturating_mul(suffixes as u64)).saturating_sub(1)
}
