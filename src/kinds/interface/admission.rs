//! What the webhook needs from a kind. None of these methods calls the API server.

use crate::{
    base::{findings::Findings, settings::Settings},
    model::{
        group::Member,
        pod::{Patch, PodMeta, Spec},
        review::Route,
    },
};

/// How a kind's pods and parents are admitted.
pub trait Admission {
    /// The label that every pod of this kind has, and no other pod.
    fn pod_label(&self) -> &'static str;

    /// The labels that identify a pod within its workload. An UPDATE must not change their values.
    fn identity_labels(&self) -> &'static [&'static str];

    /// A pod's position in its group, or `None` if validation errors leave the position unknown.
    fn member<'a>(&self, pod: PodMeta<'a>, findings: &mut Findings) -> Option<Member<'a>>;

    /// The patch for a new pod: this kind's own labels and environment variables, followed by `wiring::wire`.
    fn admit_pod(
        &self,
        pod: PodMeta<'_>,
        spec: Option<&Spec<'_>>,
        settings: &Settings,
        findings: &mut Findings,
    ) -> Patch;

    /// The rules for a new pod that can be checked only after every mutating webhook has run.
    fn check_mutated_pod(&self, _pod: PodMeta<'_>, _spec: Option<&Spec<'_>>, _findings: &mut Findings) {}

    /// The mutating and validating webhooks for the parent objects.
    fn routes(&self) -> &'static [Route];
}
