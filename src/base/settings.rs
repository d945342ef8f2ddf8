//! Settings from the command line that both admission and the controllers use.

use super::record_index::RecordIndex;

/// The namespace that is watched only if `--watch-namespace` names it.
pub const SYSTEM_NAMESPACE: &str = "kube-system";

/// The flags of `rollcall serve` that affect admission and reconciliation, and the state that the two share.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub scheduler_provider: Option<SchedulerProvider>,
    /// The image that delivers the agent to MPI launchers and to pods with a start barrier.
    pub agent_image: Option<String>,
    /// Whether MPI launchers are denied, because Rollcall lacks the `pods/exec` permission that it would have to grant
    /// them.
    pub mpi_disabled: bool,
    /// The enabled controllers.
    pub controllers: Vec<ControllerName>,
    /// The namespaces that the controllers watch. Empty means all except [`SYSTEM_NAMESPACE`].
    pub namespaces: Vec<String>,
    /// The nodes that each job's new pods avoid.
    pub records: RecordIndex,
}

/// A gang scheduler, for which pods are annotated with their pod group.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum SchedulerProvider {
    Volcano,
}

/// A value of `--controllers`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum ControllerName {
    Mpijob,
    Group,
    SparkHistory,
    Pipeline,
}

impl ControllerName {
    /// The name used in flags, labels and metrics.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Mpijob => "mpijob",
            Self::Group => "group",
            Self::SparkHistory => "spark-history",
            Self::Pipeline => "pipeline",
        }
    }
}

impl Settings {
    /// The reason why `controller` will not reconcile an object in `namespace`, if there is one. `namespace` is empty
    /// for a cluster-scoped object.
    pub fn unreconciled_reason(&self, controller: ControllerName, namespace: &str) -> Option<String> {
        let name = controller.as_str();
        if !self.controllers.contains(&controller) {
            Some(format!("Rollcall's {name} controller is off: add it to --controllers"))
        } else if !namespace.is_empty() && !self.watches(namespace) {
            Some(format!("Rollcall's {name} controller does not watch {namespace}: add it to --watch-namespace"))
        } else {
            None
        }
    }

    fn watches(&self, namespace: &str) -> bool {
        (self.namespaces.is_empty() && namespace != SYSTEM_NAMESPACE)
            || self.namespaces.iter().any(|watched| watched == namespace)
    }
}
