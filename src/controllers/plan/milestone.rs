//! The changes of a job's files that someone may be waiting for.

/// When any of this changes, the job's pods hear of it at once. Other changes of their files can be put off.
#[derive(Clone, Default, PartialEq)]
pub struct Milestone {
    /// The name of the ConfigMap with the templates, and its version.
    pub templates: Option<(String, Option<String>)>,
    pub size: usize,
    /// A hash of the members' pods and IPs, while every member has both.
    pub pods: Option<String>,
    pub all_running: bool,
    pub all_ready: bool,
    /// Whether the barrier of `wait-for: group` is open.
    pub all_present: bool,
    /// While some pod waits for the head: its IPs, and whether every member has a pod to be let through.
    pub head: Option<(Vec<String>, bool)>,
    /// Whether an MPIJob's launcher may lose workers.
    pub is_elastic: bool,
    /// Whether the rest is passed on without waiting for newer rendered files.
    pub has_old_files: bool,
}
