//! Checks that a launcher's settings are consistent with the group.

use super::{
    address::{Destination, destination},
    serving,
    table::{Call, Problem, SettingKind, SettingValue},
};
use crate::{
    base::text::count,
    inject::rules::{
        command::defaulted,
        job::{Job, Template},
    },
    model::group::{Framework, Member, Numbering, Options, Part, keys},
};

/// Parts of the names of variables that the container runtime, service links, TPU support or Volcano may set.
const SET_ELSEWHERE: [&str; 6] = ["HOSTNAME", "_SERVICE_", "TPU_", "MEGASCALE_", "VC_", "VK_"];

/// How many processes the pods that have a rank can run in total.
#[derive(Clone, Copy)]
pub struct Capacity {
    /// The total of the slots in a hostfile.
    slots: u64,
    /// `None` if the pods have no GPUs and do not set their slots.
    devices: Option<u64>,
}

impl Capacity {
    /// Every pod is counted with the capacity of the largest.
    pub fn of(job: &Job<'_>) -> Self {
        let ranked = job.templates.iter().filter(|template| template.has_rank);
        let slots = job.own_slots.or_else(|| ranked.clone().map(|template| template.pod.slots()).max()).unwrap_or(1);
        let ranks = u64::from(job.ranks());
        Self {
            slots: u64::from(slots) * ranks,
            devices: ranked.filter_map(pod_capacity).max().map(|capacity| capacity * ranks),
        }
    }
}

/// Every problem with a `call` in a pod of the `template`.
pub fn problems(call: &Call<'_>, job: &Job<'_>, capacity: Capacity, template: &Template<'_>) -> Vec<Problem> {
    // Only known launchers are checked, because any other program may accept an argument that contains spaces.
    if let Some(flags) = call.flags.flag_with_space().filter(|_| !call.launcher.names.is_empty()) {
        let text = "is passed as a single argument: put each flag and value in its own list item, or remove the \
            quotes in a script";
        return vec![Problem::likely(flags, text)];
    }
    let capacity = if call.launcher.frameworks == [Framework::Mpi] { Some(capacity.slots) } else { capacity.devices };
    let given: Vec<SettingValue<'_>> = call.given().collect();
    let mut problems = Vec::from_iter(too_many_in_group(&given, capacity));
    if call.program.is_some_and(|program| serving::runs_on_ray_head(call.command, program)) {
        problems.extend(serving::misuse_on_ray(call).filter(|_| job.ranks() > 1));
        return problems;
    }
    problems.extend((call.launcher.misuse)(call).filter(|_| job.ranks() > 1));
    let Some(member) = call.member.filter(|member| member.rank().is_some()) else { return problems };

    // A job that has several templates and chooses its own head may also number its pods in its own way.
    let is_own_head = |given: &SettingValue<'_>| {
        matches!(given.kind, SettingKind::Head | SettingKind::Rendezvous)
            && matches!(destination(given.value, member), Destination::Sibling | Destination::Unknown)
    };
    let has_own_order = job.has_several_templates() && given.iter().any(is_own_head);
    for given in &given {
        let is_sure = given.kind == SettingKind::Standalone || !(call.flags.may_have_more || has_own_order);
        let problem = check_against_group(given, member).or_else(|| check_against_pod(given, call, template));
        problems.extend(problem.map(|problem| Problem { is_fatal: problem.is_fatal && is_sure, ..problem }));
        problems.extend(check_default(given, call, member).filter(|_| !has_own_order));
    }
    problems
}

/// Checks a setting such as `--nnodes ${NUM_NODES:-1}`, whose variable the pod does not have.
fn check_default(given: &SettingValue<'_>, call: &Call<'_>, member: &Member<'_>) -> Option<Problem> {
    let (name, value) = defaulted(given.value)?;
    if call.container.has_env_from() || SET_ELSEWHERE.iter().any(|part| name.contains(part)) {
        return None;
    }
    let Problem { subject, text, .. } = check_against_group(&SettingValue { value, ..*given }, member)?;
    Some(Problem::likely(subject, format!("is the default for ${name}, which the pod does not set, and {text}")))
}

fn check_against_group(given: &SettingValue<'_>, member: &Member<'_>) -> Option<Problem> {
    let nodes = member.ranks().len() as u64;
    let rank = u64::from(member.rank()?);
    let pods = count(i64::try_from(nodes).ok()?, "pod");
    let wrong_size = || {
        // Ray reads the number of nodes from its command line alone.
        let advice = if given.kind == SettingKind::MinNodes {
            "set it to $(ROLLCALL_NUM_NODES)"
        } else {
            "remove it, because Rollcall sets the number of nodes"
        };
        if is_size_of_one_job(given, member) {
            return format!(
                "does not match the group: a JobSet is one group, here of {pods}. Remove it, or use separate Jobs or a \
                 LeaderWorkerSet for groups that fail alone"
            );
        }
        format!("does not match the group, which has {pods} with a rank: {advice}")
    };
    let text = match given.kind {
        SettingKind::Standalone if nodes > 1 && given.value != "0" => {
            format!("makes each of the {pods} run alone: remove it")
        }
        SettingKind::Nodes => {
            let (min, max) = given.value.split_once(':').unwrap_or((given.value, given.value));
            (!(min.parse().ok()?..=max.parse().ok()?).contains(&nodes)).then(wrong_size)?
        }
        SettingKind::MinNodes if ![0, 1, nodes].contains(&given.number()?) => wrong_size(),
        SettingKind::Rank if given.number()? != rank => {
            "does not give each pod its own rank, so the pods cannot form a group: use $(ROLLCALL_NODE_RANK)".to_owned()
        }
        SettingKind::Head | SettingKind::Rendezvous => return wrong_address(given, member),
        _ => return None,
    };
    Some(Problem::fatal(given.subject(), text))
}

/// Whether the number of nodes is that of the pod's own Job, in a JobSet with several Jobs of that size.
fn is_size_of_one_job(given: &SettingValue<'_>, member: &Member<'_>) -> bool {
    let Numbering::ByPart(parts) = &member.group.hosts.numbering else { return false };
    let has_size = |part: &&Part| given.number() == Some(part.width.get().into());
    parts.position(member.index).is_some_and(|own| has_size(&own.part))
        && parts.list().iter().filter(has_size).map(|part| u64::from(part.replicas.get())).sum::<u64>() > 1
}

fn wrong_address(given: &SettingValue<'_>, member: &Member<'_>) -> Option<Problem> {
    let must_be_head = given.kind == SettingKind::Head;
    let (is_fatal, text) = match destination(given.value, member) {
        Destination::Loopback if member.rank()? > 0 => (true, "makes each pod connect to itself"),
        Destination::ForeignPod => (must_be_head, "is not the address of a pod in this group"),
        Destination::Sibling if must_be_head => (false, "is not the address of the pod with rank 0"),
        _ => return None,
    };
    Some(Problem { is_fatal, subject: given.subject(), text: format!("{text}: use $(ROLLCALL_HEAD_ADDRESS)") })
}

/// Checks a setting against the pod's own devices and probes.
fn check_against_pod(given: &SettingValue<'_>, call: &Call<'_>, template: &Template<'_>) -> Option<Problem> {
    let number = given.number()?;
    // A program that is not visible in the command may drive all chips from one process.
    let chips = call.program.map_or(0, |_| call.container.tpus());
    let text = match given.kind {
        SettingKind::PodProcesses if number == 1 && chips > 1 && !template.pod.annotations().has(keys::SLOTS) => {
            format!("starts one process for {chips} TPU chips: set {} to the number of processes per pod", keys::SLOTS)
        }
        SettingKind::PodProcesses => {
            let capacity = pod_capacity(template).filter(|capacity| number > *capacity)?;
            format!(
                "starts {number} processes in a pod that only has GPUs or slots for {capacity}: use $(ROLLCALL_SLOTS)"
            )
        }
        SettingKind::HeadPort
            if call.member?.rank()? > 0 && call.container.probed_ports().any(|port| port == number) =>
        {
            "is a port that only rank 0 listens on, so its probe fails in the other pods: give them a template \
             without this probe"
                .to_owned()
        }
        _ => return None,
    };
    Some(Problem::likely(given.subject(), text))
}

fn too_many_in_group(given: &[SettingValue<'_>], capacity: Option<u64>) -> Option<Problem> {
    let factors = given.iter().filter(|given| given.kind == SettingKind::Processes && given.number().is_some());
    let processes = factors.clone().filter_map(SettingValue::number).fold(1, u64::saturating_mul);
    let capacity = capacity.filter(|capacity| processes > *capacity)?;
    let text = format!(
        "starts {processes} processes in a job that only has GPUs or slots for {capacity}: start fewer \
        processes, or add pods or slots"
    );
    Some(Problem::likely(Vec::from_iter(factors.map(SettingValue::subject)).join(" "), text))
}

/// How many processes a pod can run, if it has GPUs or sets its slots.
fn pod_capacity(template: &Template<'_>) -> Option<u64> {
    let slots = Options::of(template.pod.annotations()).slots.map_or(0, u32::from);
    Some(slots.max(template.pod.spec.as_ref()?.gpus()).into()).filter(|capacity| *capacity > 0)
}
