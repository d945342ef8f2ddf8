//! The environment variables with which the processes of a TPU slice find each other.
//!
//! Each TPU container is one process on every host of the slice. Containers that run concurrently are peers, whereas
//! the only peers of an ordinary init container are its own copies on the other hosts.

use super::NewPod;
use crate::{
    base::findings::Findings,
    model::{
        group::{Framework, Member},
        pod::{
            ContainerRef, Spec,
            env::{self, Var, var},
        },
    },
};
use std::borrow::Cow;

const HOSTNAMES: &str = "TPU_WORKER_HOSTNAMES";
const WORKER_ID: &str = "TPU_WORKER_ID";
const ADDRESSES: &str = "TPU_PROCESS_ADDRESSES";
const PORT: &str = "TPU_PROCESS_PORT";
const FIRST_PORT: usize = 8476;

/// A TPU container's position among the TPU containers that run concurrently in its pod.
#[derive(Clone, Copy)]
pub struct Process {
    pub number: u64,
    /// How many such containers the pod has.
    pub per_pod: u64,
}

impl Process {
    /// The only TPU process of a pod.
    pub const ONLY: Self = Self { number: 0, per_pod: 1 };

    /// The process's ID across several hosts, where its own host has this `position`.
    pub fn id_on(self, position: u32) -> u64 {
        u64::from(position) * self.per_pod + self.number
    }
}

/// Assigns processes and variables to a pod's containers, which must be visited in order.
pub(super) struct Tpus<'a> {
    member: &'a Member<'a>,
    /// Whether the user or another webhook configures TPUs for the whole pod.
    is_configured_elsewhere: bool,
    /// The processes of the TPU containers that run concurrently.
    concurrent: Option<Processes<'a>>,
    /// The process of the next concurrent TPU container.
    next: Process,
    /// The processes of the ordinary init container that was visited last.
    init_container: Option<Processes<'a>>,
}

impl<'a> Tpus<'a> {
    pub fn new(pod: &NewPod<'a>, findings: &mut Findings) -> Self {
        let NewPod { member, spec, .. } = *pod;
        let running: Vec<_> = spec.running_containers().filter(|container| container.wants_tpus()).collect();
        let is_configured_elsewhere = !pod.gets_tpu_variables || has_own_tpu_hosts(spec);
        let concurrent = if is_configured_elsewhere || running.is_empty() {
            None
        } else {
            Processes::list(member, &running, findings)
        };
        let next = Process { number: 0, per_pod: running.len() as u64 };
        Self { member, is_configured_elsewhere, concurrent, next, init_container: None }
    }

    /// The process of the next `container`. A container without TPUs gets the process of the first long-running TPU
    /// container.
    pub fn next_process(&mut self, container: ContainerRef<'_>) -> Option<Process> {
        let process = self.next;
        if !container.wants_tpus() {
            return (process.per_pod > 0).then_some(Process { number: 0, ..process });
        }
        if container.is_plain_init_container() {
            return Some(Process::ONLY);
        }
        self.next.number += 1;
        Some(process)
    }

    /// The variables of the `container` that is this `process`.
    pub fn variables(
        &mut self,
        container: ContainerRef<'a>,
        process: Option<Process>,
        findings: &mut Findings,
    ) -> Vec<Var<'_>> {
        if self.is_configured_elsewhere || !container.wants_tpus() {
            return Vec::new();
        }
        let processes = if !container.is_plain_init_container() {
            &self.concurrent
        } else if is_configured(container) {
            &None
        } else {
            self.init_container = Processes::list(self.member, &[container], findings);
            &self.init_container
        };
        processes.as_ref().zip(process).map(|(processes, process)| processes.variables(process)).unwrap_or_default()
    }
}

/// Whether the user or another webhook has configured the pod's TPU peers. Only the first TPU container is checked.
pub fn has_own_tpu_hosts(spec: &Spec<'_>) -> bool {
    spec.running_containers().chain(spec.all_containers()).find(|found| found.wants_tpus()).is_some_and(is_configured)
}

fn is_configured(container: ContainerRef<'_>) -> bool {
    container.variable(WORKER_ID).is_some() || container.variable(HOSTNAMES).is_some()
}

/// The processes of a slice: on each of its hosts, one for each port.
struct Processes<'a> {
    member: &'a Member<'a>,
    ports: Vec<Cow<'a, str>>,
    /// The host of each process, separated by commas.
    hostnames: String,
    /// The `host:port` of each process, separated by commas.
    addresses: String,
}

impl<'a> Processes<'a> {
    /// Returns `None` and adds a validation error if the lists are too long for an environment variable.
    fn list(member: &'a Member<'a>, containers: &[ContainerRef<'a>], findings: &mut Findings) -> Option<Self> {
        let ports: Vec<_> =
            containers.iter().enumerate().map(|(process, container)| port(process, *container, findings)).collect();
        let length = addresses_length(member, &ports);
        if !env::fits(ADDRESSES, length) {
            let problem = format_args!(
                "puts {} hosts in one TPU slice, so {ADDRESSES} would exceed the Linux limit of 128 KiB for an \
                 environment variable: use smaller subgroups or a shorter name",
                member.slice().len()
            );
            member.group.report_too_large(problem, findings);
            return None;
        }

        let mut hostnames = String::with_capacity(length as usize + 1);
        let mut addresses = String::with_capacity(length as usize + 1);
        let mut host = String::new();
        let suffixes: Vec<String> = ports.iter().map(|port| [":", port, ","].concat()).collect();
        for index in member.slice() {
            host.clear();
            member.group.hosts.push_short_address(index, &mut host);
            for suffix in &suffixes {
                hostnames.push_str(&host);
                hostnames.push(',');
                addresses.push_str(&host);
                addresses.push_str(suffix);
            }
        }
        hostnames.pop();
        addresses.pop();
        Some(Self { member, ports, hostnames, addresses })
    }

    /// The variables of the container that is this pod's `process`.
    fn variables(&self, process: Process) -> Vec<Var<'_>> {
        let position = self.member.index.saturating_sub(self.member.slice().start);
        vec![
            var(HOSTNAMES, &self.hostnames),
            var(WORKER_ID, process.id_on(position).to_string()),
            var("TPU_NAME", slice_name(self.member)),
            var(ADDRESSES, &self.addresses),
            var(PORT, self.ports.get(process.number as usize).map_or("", |port| port)),
        ]
    }
}

/// Ray treats hosts with the same name as one slice, so each subgroup needs its own. Without Ray, every slice has the
/// group's name, as in the LeaderWorkerSet project.
fn slice_name<'a>(member: &Member<'a>) -> Cow<'a, str> {
    match member.subgroup() {
        Some(subgroup) if member.options.uses(Framework::Ray) => format!("{}-{subgroup}", member.group.name).into(),
        _ => member.group.name.into(),
    }
}

/// The port of the pod's process number `process`: the container's own, if it sets one.
fn port<'a>(process: usize, container: ContainerRef<'a>, findings: &mut Findings) -> Cow<'a, str> {
    let default_port = (FIRST_PORT + process).to_string();
    let Some(own) = container.variable(PORT) else { return default_port.into() };
    if let Some(port) = own.literal() {
        return port.into();
    }
    findings.warn(format_args!(
        "{}: {PORT} is set with valueFrom, which the webhook cannot read, so {ADDRESSES} uses port {default_port}: \
         set a literal value",
        container.path
    ));
    default_port.into()
}

/// The length of the address list, computed without building it, because a slice may have billions of hosts.
fn addresses_length(member: &Member<'_>, ports: &[Cow<'_, str>]) -> u64 {
    let slice = member.slice();
    let all_hosts = member.group.hosts.short_addresses_length(&slice).saturating_mul(ports.len() as u64);
    let ports_of_one_host: usize = ports.iter().map(|port| ":,".len() + port.len()).sum();
    let all_ports = (slice.len() as u64).saturating_mul(ports_of_one_host as u64);
    // The last address has no comma.
    all_hosts.saturating_add(all_ports).saturating_sub(1)
}
