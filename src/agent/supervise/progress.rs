//! What a member tells the head about its program's progress: its silence, its stalls, and its ranks' stacks.

use super::{
    group::STALL_AFTER,
    log,
    program::{Sample, Sampler},
};
use crate::contract::{
    protocol::Report,
    stacks::{Activity, Stack},
    supervisor::SupervisorFlags,
};
use k8s_openapi::jiff::SignedDuration;
use std::{collections::HashMap, mem, time::Duration};

/// A shorter `hang-timeout` would end the attempt before the head has the stacks with which to name a suspect.
const MIN_HANG_TIMEOUT: Duration = STALL_AFTER.saturating_add(Duration::from_secs(4));

/// The progress of one attempt's program.
pub struct Progress {
    sampler: Sampler,
    silence_timeout: Option<Duration>,
    hang_timeout: Option<Duration>,
    /// An idle server makes no progress, and is not stalled.
    reports_stalls: bool,
    /// How long the program has written nothing. Counting ticks leaves out the time in which the agent did not run.
    silent: Duration,
    /// How long it has been both silent and without stacks. A brief failure to read must not make earlier silence count.
    silent_without_stacks: Duration,
    /// What the head was last told.
    is_quiet: bool,
    activity: Activity,
}

impl Progress {
    pub fn new(sampler: Sampler, flags: &SupervisorFlags) -> Self {
        Self {
            sampler,
            silence_timeout: flags.silence_timeout.map(SignedDuration::unsigned_abs),
            hang_timeout: flags.hang_timeout.map(|timeout| timeout.unsigned_abs().max(MIN_HANG_TIMEOUT)),
            reports_stalls: !flags.serves,
            silent: Duration::ZERO,
            silent_without_stacks: Duration::ZERO,
            is_quiet: false,
            activity: Activity::Active,
        }
    }

    /// Counts one `period`, and returns the reports on what has changed. `has_explained` says whether the log already
    /// says that stacks cannot be read.
    pub fn tick(&mut self, period: Duration, has_written: bool, has_explained: &mut bool) -> Vec<Report> {
        self.silent = if has_written { Duration::ZERO } else { self.silent.saturating_add(period) };
        let sample = self.sampler.latest();
        let idle = match &sample {
            Sample::Ranks(ranks) => Vec::from_iter(ranks.iter().map(|rank| rank.idle)),
            Sample::NotPython | Sample::Overdue | Sample::Unreadable(_) => Vec::new(),
        };
        self.silent_without_stacks = if idle.is_empty() {
            self.silent_without_stacks.saturating_add(period).min(self.silent)
        } else {
            Duration::ZERO
        };
        let activity = match idle.iter().filter(|idle| self.reports_stalls && **idle >= STALL_AFTER).count() {
            0 => Activity::Active,
            stalled if stalled < idle.len() => Activity::PartlyStalled,
            _ => Activity::Stalled,
        };
        // Without stacks, only output shows progress. The first period may be partial, so a time must exceed its limit.
        let without_progress = idle.into_iter().min().unwrap_or(self.silent_without_stacks);
        let exceeds = |time: Duration, limit: Option<Duration>| limit.is_some_and(|limit| time > limit);
        let is_quiet = exceeds(self.silent, self.silence_timeout) || exceeds(without_progress, self.hang_timeout);

        if let Some(reason) = self.why_unreadable(sample).filter(|_| !mem::replace(has_explained, true)) {
            let fallback = if self.hang_timeout.is_some() { ", and the hang timeout counts only silence" } else { "" };
            log::line(&format!("cannot read the program's stacks ({reason}), so no stall is reported{fallback}"));
        }
        let of_activity =
            (mem::replace(&mut self.activity, activity) != activity).then_some(Report::Activity { activity });
        let of_output = (mem::replace(&mut self.is_quiet, is_quiet) != is_quiet).then_some(Report::Output { is_quiet });
        of_activity.into_iter().chain(of_output).collect()
    }

    /// The reports with the ranks' stacks, equal ones merged.
    pub fn stacks(&self, request: u32) -> impl Iterator<Item = Report> + use<> {
        let mut merged: HashMap<Stack, Vec<Option<u32>>> = HashMap::new();
        if let Sample::Ranks(ranks) = self.sampler.latest() {
            ranks.into_iter().for_each(|sample| merged.entry(sample.stack).or_default().push(sample.rank));
        }
        merged.into_iter().map(move |(stack, ranks)| Report::Stack { request, stack: Box::new(stack), ranks })
    }

    /// A program that is not Python is mentioned only once that begins to matter to its hang timeout.
    fn why_unreadable(&self, sample: Sample) -> Option<String> {
        match sample {
            Sample::Unreadable(reason) if self.reports_stalls => Some(reason),
            Sample::NotPython if self.hang_timeout.is_some() && self.silent_without_stacks >= STALL_AFTER => {
                Some("it is not Python".to_owned())
            }
            _ => None,
        }
    }
}
