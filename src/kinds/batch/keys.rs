//! The labels and annotations on the pods of Jobs and JobSets.

use crate::{base::tags::Tags, kinds::labels};

/// The label on pod templates that have a layout, and on their Jobs. Its value is `Job` or `JobSet`. Webhooks and
/// watches select by this label.
pub const KIND: &str = labels::BATCH_KIND;
/// The label with the name of a pod's Job or JobSet. It is set on pods and not on templates, because the name may not
/// have been generated yet when the template is mutated.
pub const GROUP: &str = "rollcall.dev/group";

/// The JobSet API version that Rollcall supports.
pub const JOB_SET_API_VERSION: &str = "jobset.x-k8s.io/v1alpha2";

// The JobSet controller puts these labels on the pod templates of its Jobs.
pub const JOB_SET_NAME: &str = "jobset.sigs.k8s.io/jobset-name";
pub const REPLICATED_JOB: &str = "jobset.sigs.k8s.io/replicatedjob-name";
pub const JOB_INDEX: &str = "jobset.sigs.k8s.io/job-index";
pub const GLOBAL_INDEX: &str = "jobset.sigs.k8s.io/job-global-index";
pub const GLOBAL_REPLICAS: &str = "jobset.sigs.k8s.io/global-replicas";
pub const RESTART_ATTEMPT: &str = "jobset.sigs.k8s.io/restart-attempt";

/// JobSet's annotation that gives each Job a topology domain to itself.
pub const EXCLUSIVE_TOPOLOGY: &str = "alpha.jobset.sigs.k8s.io/exclusive-topology";
/// With this annotation, JobSet implements exclusive placement with node selectors instead of pod affinity.
pub const NODE_SELECTOR_STRATEGY: &str = "alpha.jobset.sigs.k8s.io/node-selector";

/// Whether pods with these `annotations` use JobSet's exclusive placement, in which the node of a Job's first pod
/// decides the topology domain of the others.
pub fn is_placed_by_first_pod(annotations: &Tags<'_>) -> bool {
    annotations.has(EXCLUSIVE_TOPOLOGY) && !annotations.has(NODE_SELECTOR_STRATEGY)
}

/// With this annotation, Kueue may lower a Job's `parallelism`.
pub const KUEUE_MIN_PARALLELISM: &str = "kueue.x-k8s.io/job-min-parallelism";
