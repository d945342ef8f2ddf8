//! What a pod remembers when its main container restarts, and the termination message that reports it.

use super::{
    config::Config,
    program::{Output, shared_memory},
};
use crate::contract::{
    error_output,
    termination::{AttemptStart, ExitReason, FailedAttempt, MAX_INCIDENTS, TerminationRecord},
};
use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, fs, path::PathBuf};

/// The state of one pod, which is kept in the agent's volume.
#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct State {
    next_attempt: u32,
    last_attempt: Option<AttemptStart>,
    incidents: Vec<FailedAttempt>,
    /// The segments in `/dev/shm` before the pod's first attempt.
    initial_segments: Option<BTreeSet<String>>,
}

/// The attempts in which this pod has taken part. Failing to write a file here never stops a job.
pub struct History<'a> {
    config: &'a Config,
    state: State,
}

impl<'a> History<'a> {
    /// Reads what the pod's earlier containers have left.
    pub fn load(config: &'a Config) -> Self {
        let state = fs::read(state_file(config)).ok().and_then(|json| serde_json::from_slice(&json).ok());
        Self { config, state: state.unwrap_or_default() }
    }

    pub fn next_attempt(&self) -> u32 {
        self.state.next_attempt
    }

    /// Removes what the previous attempt has left, and notes that `attempt` is starting.
    pub fn begin(&mut self, attempt: u32) {
        let Config { flags, shared_memory_dir, .. } = self.config;
        if let Some(sharing) = flags.shared_memory {
            let initial = self.state.initial_segments.get_or_insert_with(|| shared_memory::segments(shared_memory_dir));
            shared_memory::remove_leftovers(shared_memory_dir, initial, sharing);
        }
        self.state.next_attempt = attempt.saturating_add(1);
        self.state.last_attempt = Some(AttemptStart { number: attempt, started: Timestamp::now().as_millisecond() });
        self.save();
        // The kubelet falls back to the log only if the file is empty.
        let is_empty = self.state.incidents.is_empty() || flags.publish_output;
        let message = if is_empty { String::new() } else { self.record(ExitReason::Killed, None, flags.message_limit) };
        let _ = fs::write(&flags.termination_log, message);
    }

    /// Adds an `incident`, in place of an earlier account of the same attempt.
    pub fn add(&mut self, incident: FailedAttempt) {
        let incidents = &mut self.state.incidents;
        incidents.retain(|known| (known.attempt, known.started) != (incident.attempt, incident.started));
        incidents.push(incident);
        incidents.drain(..incidents.len().saturating_sub(MAX_INCIDENTS));
        self.save();
    }

    /// Writes the record, followed by the program's own termination message or else by its output, if that is published.
    pub fn write_termination_message(&self, reason: ExitReason, explanation: Option<String>, output: Option<&Output>) {
        let flags = &self.config.flags;
        let written = fs::read(&flags.termination_log).unwrap_or_default();
        let written = String::from_utf8_lossy(&written);
        let own = TerminationRecord::split(&written).1;
        let message = match (reason, output.filter(|_| flags.publish_output)) {
            // A program that succeeds may use the message for its result.
            (ExitReason::Finished, _) if !own.is_empty() || self.state.incidents.is_empty() => own.to_owned(),
            _ if !own.is_empty() => self.record_with_text(reason, explanation, own),
            (ExitReason::Finished, _) | (_, None) => self.record(reason, explanation, flags.message_limit),
            (_, Some(output)) => self.record_with_text(reason, explanation, &output.tail()),
        };
        if message != written {
            let _ = fs::write(&flags.termination_log, message);
        }
    }

    /// The kubelet keeps only the end of a file that is too long, which would lose the record.
    fn record_with_text(&self, reason: ExitReason, explanation: Option<String>, text: &str) -> String {
        let limit = self.config.flags.message_limit;
        let record = self.record(reason, explanation, limit / 2);
        let excerpt = error_output::excerpt(text, limit.saturating_sub(record.len()));
        record + &excerpt
    }

    fn record(&self, reason: ExitReason, explanation: Option<String>, limit: usize) -> String {
        let mut record = TerminationRecord::new(reason, explanation);
        record.incidents.clone_from(&self.state.incidents);
        record.last_attempt = self.state.last_attempt;
        record.into_line(limit)
    }

    fn save(&self) {
        let (file, json) = (state_file(self.config), serde_json::to_vec(&self.state).unwrap_or_default());
        let partial = file.with_extension("part");
        let _ = fs::write(&partial, json).and_then(|()| fs::rename(partial, file));
    }
}

fn state_file(config: &Config) -> PathBuf {
    config.state_dir.join(format!("{}.json", config.uid))
}
