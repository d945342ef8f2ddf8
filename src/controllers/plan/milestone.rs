//! The changes of a job's files that a pod may be waiting for.

/// When any of these fields changes, the job's pods are refreshed promptly. Other changes of their files can be
/// deferred.
#[derive(Clone, Default, PartialEq)]
pub struct Milestone {
    /// The name of the ConfigMap with the templates, and its version.
    pub templates: Option<(String, Option<String>)>,
    pub size: usize,
    /// A hash of the members' pods and IPs, while every member has both.
    pub pods: Option<String>,
    pub all_running: bool,
    pub all_ready: bool,
    /// Whether the start barrier of `wait-for: group` is open.
    pub all_present: bool,
    /// While any pod waits for the head: the head's IPs, and whether every member has a pod that the barrier can list.
    pub head: Option<(Vec<String>, bool)>,
    /// Whether only ready pods have DNS names. A pod that has started then still reads the head's IP from the barrier.
    pub names_need_readiness: bool,
    /// Whether an MPIJob's launcher may lose workers.
    pub is_elastic: bool,
    /// Whether the other ConfigMaps are published without waiting for newer rendered files.
    pub has_old_files: bool,
}
