//! Which pods of a group the table shows, and the columns for each.

use crate::{
    base::table::Align::{self, Left, Right},
    kinds,
    model::{
        group::{Layout, Member, Ranks},
        pod::{ContainerRef, Pod, Spec},
    },
};
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;

pub const COLUMNS: [(&str, Align); 7] = [
    ("POD", Left),
    ("INDEX", Right),
    ("SUBGROUP", Right),
    ("RANK", Right),
    ("SLOTS", Right),
    ("TPU ID", Right),
    ("PEERS", Left),
];
/// A group up to this size is listed in full.
const MAX_FULLY_LISTED: u32 = 16;
/// In the PEERS column, a host name prefix longer than this is shortened to its last few characters.
const MAX_PREFIX_LENGTH: usize = 24;
const KEPT_PREFIX_LENGTH: usize = 8;

/// Which pods of a large group are listed.
#[derive(Clone, Copy, PartialEq)]
pub enum Rows {
    All,
    /// The first and last pods of the group and of its first and last subgroup, and the first pod of each template. The
    /// rest follow the same pattern.
    Edges,
}

impl Rows {
    /// The indices to list, in order.
    pub fn indices(self, layout: &Layout) -> Box<dyn Iterator<Item = u32>> {
        let last = layout.last_index();
        if self == Self::All || layout.size.get() <= MAX_FULLY_LISTED {
            return Box::new(0..=last);
        }
        let first_slice = layout.slice(1, true);
        let last_slice = layout.slice(last, true);
        let edges = [0, 1, 2, first_slice.end - 1, first_slice.end, last_slice.start, last];
        let edges = edges.into_iter().chain(layout.starts_of_parts()).map(|index| index.min(last));
        Box::new(edges.collect::<BTreeSet<u32>>().into_iter())
    }
}

/// One line of the table.
pub struct Row {
    pub index: u32,
    /// One for each of [`COLUMNS`].
    pub texts: [String; 7],
}

impl Row {
    /// The row for an admitted pod, or `None` if the pod is in no group. `mpi_ranks` is the launcher's `ranks` option,
    /// which overrides the workers' own because the launcher's hostfile assigns the ranks.
    pub fn of(pod: &Value, namespace: &str, mpi_ranks: Option<Ranks>) -> serde_json::Result<Option<Self>> {
        let view = Pod::deserialize(pod)?;
        Ok(kinds::member(view.meta(namespace)).map(|mut member| {
            member.options.ranks = mpi_ranks.unwrap_or(member.options.ranks);
            Self::of_member(&member, view.spec.as_ref())
        }))
    }

    fn of_member(member: &Member<'_>, spec: Option<&Spec<'_>>) -> Self {
        let hosts = &member.group.hosts;
        let tpu_ids = spec.map(tpu_ids).unwrap_or_default();
        let peers = if tpu_ids.is_empty() { member.ranks() } else { member.slice() };
        let number = |number: Option<u32>| number.map(|number| number.to_string()).unwrap_or_default();
        let texts = [
            hosts.name(member.index),
            member.index.to_string(),
            number(member.subgroup()),
            number(member.rank()),
            number(member.rank().and(spec).map(|spec| spec.slots(&member.options))),
            tpu_ids.join(","),
            hosts.summary(peers).replace(&*hosts.prefix, &abbreviated(&hosts.prefix)),
        ];
        Self { index: member.index, texts }
    }
}

/// Shortens a long host name `prefix` to its end. The POD column shows the prefix in full.
fn abbreviated(prefix: &str) -> String {
    match prefix.get(prefix.len().saturating_sub(KEPT_PREFIX_LENGTH)..) {
        Some(end) if prefix.len() > MAX_PREFIX_LENGTH => format!("...{end}"),
        _ => prefix.to_owned(),
    }
}

/// The worker IDs of the TPU containers that run concurrently or, if there are none, of the init containers.
fn tpu_ids<'a>(spec: &'a Spec<'_>) -> Vec<&'a str> {
    let id = |container: ContainerRef<'a>| {
        let id = container.variable("TPU_WORKER_ID")?.literal().unwrap_or_default();
        container.wants_tpus().then_some(id)
    };
    let running: Vec<_> = spec.running_containers().filter_map(id).collect();
    if running.is_empty() { spec.all_containers().filter_map(id).collect() } else { running }
}
