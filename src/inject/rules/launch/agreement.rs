//! Checks that a launcher's settings are consistent with the group.

use super::{
    address::{Destination, destination},
    table::{Call, Given, Meaning, Problem},
};
use crate::{
    base::text::count,
    inject::rules::job::{Job, Template},
    model::group::{Framework, Member, Options, keys},
};

/// How many processes the pods that have a rank can run in total.
#[derive(Clone, Copy)]
pub struct Room {
    /// The total of the slots in a hostfile.
    slots: u64,
    /// `None` if the pods have no GPUs and do not set their slots.
    devices: Option<u64>,
}

impl Room {
    /// Every pod is counted with the capacity of the largest.
    pub fn of(job: &Job<'_>) -> Self {
        let ranked = job.templates.iter().filter(|template| template.has_rank);
        let slots = job.own_slots.or_else(|| ranked.clone().map(|template| template.pod.slots()).max()).unwrap_or(1);
        let ranks = u64::from(job.ranks());
        Self { slots: u64::from(slots) * ranks, devices: ranked.filter_map(room_of).max().map(|room| room * ranks) }
    }
}

/// Every problem with a `call` in a pod of the `template`.
pub fn problems(call: &Call<'_>, job: &Job<'_>, room: Room, template: &Template<'_>) -> Vec<Problem> {
    // Only known launchers are checked, because any other program may accept an argument that contains spaces.
    if let Some(flags) = call.flags.run_together().filter(|_| !call.launcher.names.is_empty()) {
        let text = "is passed as a single argument: put each flag and value in its own list item, or remove the \
            quotes in a script";
        return vec![Problem::likely(flags, text)];
    }
    let room = if call.launcher.frameworks == [Framework::Mpi] { Some(room.slots) } else { room.devices };
    let given: Vec<Given<'_>> = call.given().collect();
    let mut problems = Vec::from_iter(too_many_in_group(&given, room));
    problems.extend((call.launcher.misuse)(call).filter(|_| job.ranks() > 1));
    let Some(member) = call.member.filter(|member| member.rank().is_some()) else { return problems };

    // A job that has several templates and chooses its own head may also number its pods in its own way.
    let is_own_head = |given: &Given<'_>| {
        matches!(given.meaning, Meaning::Head | Meaning::MeetingPoint)
            && matches!(destination(given.value, member), Destination::Sibling | Destination::Unknown)
    };
    let has_own_order = job.has_several_templates() && given.iter().any(is_own_head);
    for given in &given {
        let is_sure = given.meaning == Meaning::Alone || !(call.flags.is_open || has_own_order);
        let problem = contradiction(given, member).or_else(|| misfit(given, call, template));
        problems.extend(problem.map(|problem| Problem { is_fatal: problem.is_fatal && is_sure, ..problem }));
    }
    problems
}

fn contradiction(given: &Given<'_>, member: &Member<'_>) -> Option<Problem> {
    let nodes = member.ranks().len() as u64;
    let rank = u64::from(member.rank()?);
    let pods = count(i64::try_from(nodes).ok()?, "pod");
    let wrong_size = || {
        format!(
            "does not match the group, which has {pods} with a rank: remove it, because Rollcall sets the \
            number of nodes"
        )
    };
    let text = match given.meaning {
        Meaning::Alone if nodes > 1 && given.value != "0" => format!("makes each of the {pods} run alone: remove it"),
        Meaning::Nodes => {
            let (least, most) = given.value.split_once(':').unwrap_or((given.value, given.value));
            (!(least.parse().ok()?..=most.parse().ok()?).contains(&nodes)).then(wrong_size)?
        }
        Meaning::LeastNodes if given.number()? > nodes => wrong_size(),
        Meaning::Rank if given.number()? != rank => {
            "does not give each pod its own rank, so the pods cannot form a group: use $(ROLLCALL_NODE_RANK)".to_owned()
        }
        Meaning::Head | Meaning::MeetingPoint => return wrong_address(given, member),
        _ => return None,
    };
    Some(Problem::fatal(given.words(), text))
}

fn wrong_address(given: &Given<'_>, member: &Member<'_>) -> Option<Problem> {
    let must_be_head = given.meaning == Meaning::Head;
    let (is_fatal, text) = match destination(given.value, member) {
        Destination::Itself if member.rank()? > 0 => (true, "makes each pod connect to itself"),
        Destination::Stranger => (must_be_head, "is not the address of a pod in this group"),
        Destination::Sibling if must_be_head => (false, "is not the address of the pod with rank 0"),
        _ => return None,
    };
    Some(Problem { is_fatal, words: given.words(), text: format!("{text}: use $(ROLLCALL_HEAD_ADDRESS)") })
}

/// Checks a setting against the pod's own devices and probes.
fn misfit(given: &Given<'_>, call: &Call<'_>, template: &Template<'_>) -> Option<Problem> {
    let number = given.number()?;
    // A program that is not visible in the command may drive all chips from one process.
    let chips = call.program.map_or(0, |_| call.container.tpus());
    let text = match given.meaning {
        Meaning::PodProcesses if number == 1 && chips > 1 && !template.pod.annotations().has(keys::SLOTS) => {
            format!("starts one process for {chips} TPU chips: set {} to the number of processes per pod", keys::SLOTS)
        }
        Meaning::PodProcesses => {
            let room = room_of(template).filter(|room| number > *room)?;
            format!("starts {number} processes in a pod that only has GPUs or slots for {room}: use $(ROLLCALL_SLOTS)")
        }
        Meaning::HeadPort if call.member?.rank()? > 0 && call.container.probed_ports().any(|port| port == number) => {
            "is a port that only rank 0 listens on, so its probe fails in the other pods: give them a template \
             without this probe"
                .to_owned()
        }
        _ => return None,
    };
    Some(Problem::likely(given.words(), text))
}

fn too_many_in_group(given: &[Given<'_>], room: Option<u64>) -> Option<Problem> {
    let factors = given.iter().filter(|given| given.meaning == Meaning::Processes && given.number().is_some());
    let processes = factors.clone().filter_map(Given::number).fold(1, u64::saturating_mul);
    let room = room.filter(|room| processes > *room)?;
    let text = format!(
        "starts {processes} processes in a job that only has GPUs or slots for {room}: start fewer \
        processes, or add pods or slots"
    );
    Some(Problem::likely(Vec::from_iter(factors.map(Given::words)).join(" "), text))
}

/// How many processes a pod can run, if it has GPUs or sets its slots.
fn room_of(template: &Template<'_>) -> Option<u64> {
    let slots = Options::of(template.pod.annotations()).slots.map_or(0, u32::from);
    Some(slots.max(template.pod.spec.as_ref()?.gpus()).into()).filter(|room| *room > 0)
}
