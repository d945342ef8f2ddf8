//! Pod template fields that StatefulSets and Jobs reject. The parent object would be stored, but would never get pods.

use crate::{
    base::{findings::Findings, text::Text},
    model::pod::Spec,
};

/// The kind of object that creates pods from a template.
#[derive(Clone, Copy, PartialEq)]
pub enum OwnerKind {
    /// A Deployment has the same rules.
    StatefulSet,
    Job,
}

impl OwnerKind {
    pub(super) fn check(self, spec: &Spec<'_>, findings: &mut Findings) {
        let policy = Text::or_empty(&spec.restart_policy);
        match (self, policy) {
            (Self::StatefulSet, "" | "Always") | (Self::Job, "" | "Never" | "OnFailure") => {}
            (Self::StatefulSet, "None" | "RecreateGroupOnPodRestart") => {
                let problem = "is not supported in a pod: move it to a LeaderWorkerSet's leaderWorkerTemplate";
                findings.invalid("spec.restartPolicy", policy, problem);
            }
            (Self::StatefulSet, _) => {
                let problem = "is not supported: a StatefulSet requires Always. For a workload that runs to \
                    completion, use an Indexed Job or a JobSet";
                findings.invalid("spec.restartPolicy", policy, problem);
            }
            (Self::Job, _) => {
                findings.invalid("spec.restartPolicy", policy, "is not supported: use Never or OnFailure")
            }
        }
        if let (Self::StatefulSet, Some(seconds)) = (self, spec.active_deadline_seconds) {
            let problem = "is not supported in a StatefulSet's pods: remove it, or use a Job if you need a deadline";
            findings.invalid("spec.activeDeadlineSeconds", seconds, problem);
        }
    }
}
