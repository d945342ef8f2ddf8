//! Which pods of a group the table shows, and what it says of each.

use crate::{
    group::{Layout, Member, Ranks},
    pod::{ContainerRef, Pod, Spec},
    workload,
};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;

pub const HEADINGS: [&str; 6] = ["POD", "INDEX", "SUBGROUP", "RANK", "TPU ID", "PEERS"];
/// A group up to this size is listed whole.
const SMALL: u32 = 16;

/// Which pods of a large group are listed.
#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    All,
    /// The ends of the group, and of its first and last subgroup. The rest follow the pattern.
    Edges,
}

impl Rows {
    /// The indices to list, in order.
    pub fn indices(self, layout: &Layout) -> Box<dyn Iterator<Item = u32>> {
        let last = layout.last_index();
        if self == Self::All || layout.size.get() <= SMALL {
            return Box::new(0..=last);
        }
        let first_slice = layout.slice(1, true);
        let last_slice = layout.slice(last, true);
        let edges = [0, 1, 2, first_slice.end - 1, first_slice.end, last_slice.start, last];
        Box::new(BTreeSet::from(edges.map(|index| index.min(last))).into_iter())
    }
}

/// One admitted pod.
pub struct Row {
    pub pod: Value,
    /// `None` for a pod that is in no group.
    pub cells: Option<Cells>,
}

/// One line of the table.
pub struct Cells {
    pub index: u32,
    /// One for each of [`HEADINGS`].
    pub texts: [String; 6],
}

impl Row {
    /// `mpi_ranks` is what a launcher asks for: its hostfile ranks the workers, whatever their own template says.
    pub fn of(pod: Value, namespace: &str, mpi_ranks: Option<Ranks>) -> serde_json::Result<Self> {
        let view = Pod::deserialize(&pod)?;
        let cells = workload::member(view.meta(namespace)).map(|mut member| {
            member.options.ranks = mpi_ranks.unwrap_or(member.options.ranks);
            Cells::of(&member, view.spec.as_ref())
        });
        Ok(Self { pod, cells })
    }
}

impl Cells {
    fn of(member: &Member<'_>, spec: Option<&Spec<'_>>) -> Self {
        let hosts = &member.group.hosts;
        let tpu_ids = spec.map(tpu_ids).unwrap_or_default();
        let peers = if tpu_ids.is_empty() { member.ranks() } else { member.slice() };
        let number = |number: Option<u32>| number.map(|number| number.to_string()).unwrap_or_default();
        let texts = [
            hosts.name(member.index),
            member.index.to_string(),
            number(member.subgroup()),
            number(member.rank()),
            tpu_ids.join(","),
            hosts.summary(peers),
        ];
        Self { index: member.index, texts: texts.map(|text| if text.is_empty() { "-".to_owned() } else { text }) }
    }
}

/// The ids of the TPU containers that run side by side or, if there are none, of the init containers.
fn tpu_ids<'a>(spec: &'a Spec<'_>) -> Vec<&'a str> {
    let id = |container: ContainerRef<'a>| {
        let id = container.variable("TPU_WORKER_ID")?.literal().unwrap_or_default();
        container.wants_tpus().then_some(id)
    };
    let running: Vec<_> = spec.running_containers().filter_map(id).collect();
    if running.is_empty() { spec.all_containers().filter_map(id).collect() } else { running }
}
