//! Which logs of a job are read.

use crate::live::{
    cache::Object,
    job::{LiveJob, LiveMember},
};
use k8s_openapi::jiff::Timestamp;
use std::rc::Rc;

/// Which members and which container run the user asked for.
#[derive(Clone, Copy)]
pub struct LogFilter {
    pub rank: Option<u32>,
    pub previous: bool,
}

/// The log of one pod's main container.
pub struct Source {
    pub member: Rc<str>,
    pub pod: Rc<Object>,
    /// Whether this is the log of the pod's previous container run.
    pub is_previous: bool,
    /// The time of the latest line that has been read.
    pub read_until: Option<Timestamp>,
    /// Whether the last read failed. The error has then already been printed.
    pub has_failed: bool,
}

impl LogFilter {
    /// The selected members of `job`. In a LeaderWorkerSet, a rank selects one member of every group.
    pub fn members(self, job: &LiveJob) -> impl Iterator<Item = &LiveMember> {
        let ranked = job.groups.iter().flat_map(|group| group.with_ranks());
        ranked.filter(move |(_, rank)| self.rank.is_none() || self.rank == *rank).map(|(member, _)| member)
    }
}

impl Source {
    /// The log of the latest container run of `pod`, from the beginning.
    pub fn new(member: &LiveMember, pod: &Rc<Object>) -> Self {
        let member = member.entry.name.as_str().into();
        Self { member, pod: pod.clone(), is_previous: false, read_until: None, has_failed: false }
    }
}

/// One source for each selected member that has the requested log.
pub fn of(job: &LiveJob, filter: LogFilter) -> Vec<Source> {
    let source = |member: &LiveMember| match filter.previous {
        true => previous(member),
        false => Some(Source::new(member, member.found.as_ref()?)),
    };
    filter.members(job).filter_map(source).collect()
}

fn previous(member: &LiveMember) -> Option<Source> {
    let found = member.found.as_ref()?;
    let pod = found.pod()?;
    // While a container waits for its restart, Kubernetes counts the run that has ended as the previous one.
    if pod.runs.first().is_some_and(|run| run.number > 0 || (run.exit.is_some() && !pod.has_ended)) {
        return Some(Source { is_previous: true, ..Source::new(member, found) });
    }
    let earlier = member.pods.iter().filter(|pod| pod.uid != found.uid).max_by_key(|pod| pod.created)?;
    Some(Source::new(member, earlier))
}
