//! Which pods of a group the table shows, and what it says of each.

use crate::{
    findings::Findings,
    group::{Layout, Member, Ranks},
    pod::{Pod, Text},
};
use serde::Deserialize;
use serde_json::Value;
use std::{collections::BTreeSet, ops::Range};

pub const HEADINGS: [&str; 6] = ["POD", "INDEX", "SUBGROUP", "RANK", "TPU ID", "PEERS"];
/// A group up to this size is listed whole.
const SMALL: u32 = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    All,
    /// The ends of the group and of its outer subgroups: the rest follow the pattern.
    Telling,
}

impl Rows {
    pub fn indices(self, layout: Layout) -> Box<dyn Iterator<Item = u32>> {
        let last = layout.last_index();
        if self == Self::All || layout.size.get() <= SMALL {
            return Box::new(0..=last);
        }
        let (first_slice, last_slice) = (layout.slice(1, true), layout.slice(last, true));
        let edges = [0, 1, 2, first_slice.end - 1, first_slice.end, last_slice.start, last];
        Box::new(edges.into_iter().map(|index| index.min(last)).collect::<BTreeSet<_>>().into_iter())
    }
}

pub struct Row {
    /// The pod as admitted.
    pub pod: Value,
    /// Its index and its cells, unless it is in no group.
    pub place: Option<(u32, [String; 6])>,
}

impl Row {
    /// `mpi_ranks` is what a launcher asks for: its hostfile ranks the workers, whatever their own template says.
    pub fn of(pod: Value, namespace: &str, mpi_ranks: Option<Ranks>) -> serde_json::Result<Self> {
        let view = Pod::deserialize(&pod)?;
        let place = Member::parse(view.naming(namespace), &mut Findings::default()).map(|mut member| {
            member.options.ranks = mpi_ranks.unwrap_or(member.options.ranks);
            (member.index, cells(&view, &member))
        });
        Ok(Self { pod, place })
    }
}

fn cells(pod: &Pod<'_>, member: &Member<'_>) -> [String; 6] {
    let tpu_ids = |alone: bool| {
        let containers = pod.spec.iter().flat_map(|spec| spec.all_containers());
        let chosen =
            containers.filter(|(slot, container)| container.wants_tpus() && container.runs_alone(*slot) == alone);
        let ids: Vec<_> = chosen
            .filter_map(|(_, container)| Some(Text::or_empty(&container.variable("TPU_WORKER_ID")?.value)))
            .collect();
        (!ids.is_empty()).then(|| ids.join(","))
    };
    let tpu_id = tpu_ids(false).or_else(|| tpu_ids(true));
    let peers = if tpu_id.is_some() { member.slice() } else { member.ranks() };
    let dash = || "-".to_owned();
    let number = |number: Option<u32>| number.map_or_else(dash, |number| number.to_string());
    [
        member.pod_name(member.index),
        member.index.to_string(),
        number(member.subgroup()),
        number(member.rank()),
        tpu_id.unwrap_or_else(dash),
        host_range(member, peers).unwrap_or_else(dash),
    ]
}

/// Such as `chat-0, chat-0-[1-7]`.
fn host_range(member: &Member<'_>, hosts: Range<u32>) -> Option<String> {
    let workers = hosts.start.max(1)..hosts.end;
    let workers = match workers.len() {
        0 => None,
        1 => Some(member.pod_name(workers.start)),
        _ => Some(format!("{}-[{}-{}]", member.leader, workers.start, workers.end - 1)),
    };
    hosts
        .contains(&0)
        .then(|| member.pod_name(0))
        .into_iter()
        .chain(workers)
        .reduce(|leader, workers| format!("{leader}, {workers}"))
}
