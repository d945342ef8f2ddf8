//! Detects whether an attempt has lost a worker.
//!
//! A launcher that has lost a worker may hang, or continue after `mpirun` has failed and eventually exit with 0. The
//! launcher's Job is therefore created with [`WorkerMarks`], which identify each worker's pod and container run. A
//! worker counts as lost unless one of its runs is shown to have lasted through the whole attempt: the recorded run, or
//! one that started before the attempt. The marks are stored in the cluster, so this also works after Rollcall has been
//! down.

use crate::{
    base::{
        names::digest,
        objects::{self, StringMap},
    },
    live::cache::{Exit, Object, Run},
};
use k8s_openapi::jiff::{SignedDuration, Timestamp};

/// The annotation of the launcher's Job that holds the marks.
const ANNOTATION: &str = "rollcall.dev/workers";
/// Hex digits for each worker. With 4,096 of them, the marks take 36 KiB.
const MARK_LENGTH: usize = 8;
/// Timestamps come from several clocks, in whole seconds. One counts as earlier than another only by more than this
/// margin.
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(1);
/// A killed container's exit is recorded up to this much later, after its ranks have released their memory.
const EXIT_REPORT_DELAY: SignedDuration = SignedDuration::from_secs(5);

/// A mark for each worker, in the order of their indices. Marks are missing for workers that have not started yet, and
/// for a launcher that was created without marks.
#[derive(Default)]
pub struct WorkerMarks(Vec<String>);

/// When an attempt started and ended, as far as that is known. An *attempt* is one run of the launcher's container.
#[derive(Clone, Copy, Default)]
pub struct Attempt {
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    /// Whether the launcher's Job is complete, so that the job is about to be reported as succeeded.
    pub claims_success: bool,
}

impl WorkerMarks {
    /// The marks in the annotations of a launcher's Job.
    pub fn read(annotations: &StringMap) -> Self {
        let marks = annotations.get(ANNOTATION).map_or("", String::as_str).split_terminator(',');
        Self(marks.map(str::to_owned).collect())
    }

    /// The annotations that hold these marks.
    pub fn annotations(&self) -> StringMap {
        objects::map([(ANNOTATION, self.0.join(","))])
    }

    /// Whether no worker has a mark, in which case no worker can be lost.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The marks for a job that now has these `workers`, some of which may have no pod. Scaling down removes marks. New
    /// workers get their marks together, once all of them are running.
    pub fn resized<'a>(&self, workers: impl ExactSizeIterator<Item = Option<&'a Object>>) -> Self {
        let mut marks: Vec<String> = self.0.iter().take(workers.len()).cloned().collect();
        let newcomers: Option<Vec<String>> = workers.skip(marks.len()).map(|worker| current_mark(worker?)).collect();
        marks.extend(newcomers.unwrap_or_default());
        Self(marks)
    }

    /// The index of the first of the job's `workers` that `attempt` has lost. `find` gives the pod that has a
    /// worker's name now.
    pub fn first_lost<'a>(
        &self,
        attempt: Attempt,
        workers: u32,
        find: impl Fn(u32) -> Option<&'a Object>,
    ) -> Option<u32> {
        let is_there = |index: u32, mark: &str| find(index).is_some_and(|worker| has_lasted(worker, mark, attempt));
        (0..workers).zip(&self.0).find(|(index, mark)| !is_there(*index, mark)).map(|(index, _)| index)
    }
}

fn current_mark(worker: &Object) -> Option<String> {
    let pod = worker.pod().filter(|pod| pod.is_running)?;
    Some(mark(worker, pod.runs.first()?))
}

fn mark(worker: &Object, run: &Run) -> String {
    let mut mark = digest(&[&worker.uid, &run.number.to_string()]);
    mark.truncate(MARK_LENGTH);
    mark
}

/// Whether one run of the worker's main container has lasted from the start of `attempt` to its end, or until now.
fn has_lasted(worker: &Object, recorded_mark: &str, attempt: Attempt) -> bool {
    let Some(pod) = worker.pod() else { return false };
    // An unreachable node may recover with its pods intact. But the job can succeed only if the node is reporting their
    // state.
    if pod.is_unreachable && attempt.claims_success {
        return false;
    }
    if worker.is_deleting && !is_before(attempt.ended, pod.deletion_requested) {
        return false;
    }
    pod.runs.iter().any(|run| {
        let began_in_time = mark(worker, run) == recorded_mark || is_before(run.started, attempt.started);
        let ran_long_enough = run.exit.is_none_or(|exit| came_after(exit, attempt));
        began_in_time && ran_long_enough
    })
}

/// Whether a worker's container has clearly outlived the attempt.
fn came_after(exit: Exit, attempt: Attempt) -> bool {
    let report_delay = if exit.is_success { SignedDuration::ZERO } else { EXIT_REPORT_DELAY };
    is_before(attempt.ended, exit.time.and_then(|time| time.checked_sub(report_delay).ok()))
}

/// Whether both times are known, and the first is clearly the earlier.
fn is_before(first: Option<Timestamp>, second: Option<Timestamp>) -> bool {
    first.zip(second).is_some_and(|(first, second)| second.duration_since(first) > CLOCK_SKEW)
}
