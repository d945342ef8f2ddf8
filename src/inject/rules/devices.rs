//! Checks that the processes a job starts match its accelerators.

use super::{Job, Template};
use crate::{
    base::{findings::Findings, text::count},
    inject::wiring,
    model::{
        group::{Framework, Options, keys},
        pod::{ContainerRef, Spec},
    },
};

/// Parts of resource names that identify devices other than accelerators, such as network cards.
const NON_ACCELERATORS: [&str; 14] = [
    "rdma",
    "efa",
    "hca",
    "ib",
    "sriov",
    "nic",
    "nics",
    "mlnxnics",
    "mellanox",
    "hostdev",
    "networking",
    "roce",
    "fuse",
    "kvm",
];

/// Whether the number of processes in the template's pods depends on their slots.
fn counts_slots(job: &Job<'_>, template: &Template<'_>) -> bool {
    let options = Options::of(template.pod.annotations());
    // An inference engine starts as many processes as its own flags say.
    let is_told = || {
        let mut containers = template.pod.spec.iter().flat_map(Spec::running_containers);
        !options.frameworks.is_empty()
            && containers.any(|found| found.mentions("ROLLCALL_SLOTS") || found.mentions("ROLLCALL_WORLD_SIZE"))
    };
    template.has_rank
        && (job.has_launcher() || options.uses(Framework::Torch) || options.uses(Framework::Env) || is_told())
}

/// Warns of accelerators that are not counted as slots. With one slot and eight devices, a job runs but leaves seven
/// idle.
pub(super) fn check_slots(job: &Job<'_>, template: &Template<'_>, spec: &Spec<'_>, findings: &mut Findings) {
    let has_known_slots = job.own_slots.is_some() || template.pod.annotations().has(keys::SLOTS) || spec.gpus() > 0;
    if has_known_slots || !counts_slots(job, template) {
        return;
    }
    if let Some((path, devices)) = spec.running_containers().find_map(|found| Some((found.path, uncounted(found)?))) {
        findings.warn(format_args!(
            "{path}.resources has {devices}, which Rollcall does not count as GPUs, so each pod gets one slot: set \
             {} to the number of processes per pod",
            keys::SLOTS
        ));
    }
}

/// Describes the accelerators that the container may have several of. TPUs are exempt, because one process drives all
/// the chips of a host.
fn uncounted(container: ContainerRef<'_>) -> Option<String> {
    if container.wants_tpus() {
        return None;
    }
    let is_accelerator = |name: &str| !name.split(['/', '.', '-', '_']).any(|word| NON_ACCELERATORS.contains(&word));
    let mut several = container.resources().filter(|(name, amount)| name.contains('/') && amount.units() > 1);
    match several.find(|(name, _)| is_accelerator(name)) {
        Some((name, amount)) => Some(format!("{} of {name}", amount.units())),
        None => container.has_claims().then(|| "resource claims".to_owned()),
    }
}

/// Warns if templates have different slots, because programs commonly assume that all hosts are alike.
pub(super) fn check_equal_slots(job: &Job<'_>, findings: &mut Findings) {
    let mut counting = job.templates.iter().filter(|template| counts_slots(job, template));
    let Some(first) = counting.next() else { return };
    let slots = first.pod.slots();
    if let Some(other) = counting.find(|other| other.pod.slots() != slots) {
        findings.warn(format_args!(
            "{} and {} disagree on {}, with {slots} and {}: give both the same number, or leave the leader out of \
             the ranks with {}: workers",
            first.name,
            other.name,
            keys::SLOTS,
            other.pod.slots(),
            keys::RANKS
        ));
    }
}

/// A TPU slice starts only if it has exactly one pod for each host of its topology.
pub(super) fn check_tpu_topology(template: &Template<'_>, spec: &Spec<'_>, findings: &mut Findings) {
    let (Some(member), Some(topology)) = (&template.member, spec.tpu_topology()) else { return };
    let sides: Option<Vec<u64>> = topology.split('x').map(|side| side.parse().ok()).collect();
    let chips = sides.map(|sides| sides.into_iter().fold(1, u64::saturating_mul));
    let of_pod = spec.running_containers().map(ContainerRef::tpus).fold(0, u64::saturating_add);
    let (Some(chips), 1.., false) = (chips, of_pod, wiring::has_own_tpu_hosts(spec)) else { return };

    let hosts = member.slice().len() as u64;
    if hosts.saturating_mul(of_pod) != chips {
        findings.warn(format_args!(
            "spec.nodeSelector: the TPU topology {topology} needs {} with {of_pod} chips each, but the slice has \
             {hosts}: change the number of pods or the topology",
            count(i64::try_from(chips.div_ceil(of_pod)).unwrap_or(i64::MAX), "host")
        ));
    }
}

/// vLLM's built-in multi-node mode supports only GPUs.
pub(super) fn check_vllm_on_tpus(template: &Template<'_>, spec: &Spec<'_>, findings: &mut Findings) {
    let Some(member) = template.member.as_ref().filter(|member| member.options.has_rendezvous_through(Framework::Vllm))
    else {
        return;
    };
    let lacks_backend =
        |container: ContainerRef<'_>| container.wants_tpus() && !container.mentions("TPU_MULTIHOST_BACKEND");
    if member.slice().len() > 1 && spec.running_containers().any(lacks_backend) {
        findings.warn(format_args!(
            "vLLM needs Ray to run on multiple TPU hosts: set {}: ray,vllm and start vLLM as in examples/vllm-ray.yaml",
            keys::FRAMEWORKS
        ));
    }
}

pub(super) fn check_multislice(job: &Job<'_>, findings: &mut Findings) {
    let has_tpus = job.templates.iter().any(|template| template.pod.spec.as_ref().is_some_and(Spec::wants_tpus));
    let uses_it = |template: &&Template<'_>| {
        template.member.as_ref().is_some_and(|member| member.options.uses(Framework::Multislice))
    };
    if let Some(template) = job.templates.iter().find(uses_it)
        && !has_tpus
    {
        findings.warn(format_args!(
            "{}: {}: multislice has no effect because no container requests google.com/tpu: add it to a container's \
             resource limits",
            template.name,
            keys::FRAMEWORKS
        ));
    }
}
