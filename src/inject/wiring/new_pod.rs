//! The input of the injection steps.

use crate::{
    base::{settings::Settings, tags::Tags},
    model::{
        group::Member,
        pod::{Spec, env::Var},
    },
};

/// A pod that is being admitted.
pub struct NewPod<'a> {
    pub member: &'a Member<'a>,
    pub annotations: &'a Tags<'a>,
    pub spec: &'a Spec<'a>,
    pub settings: &'a Settings,
    /// The variables of the job's kind. Every container gets them first, and they replace its own variables of the same
    /// names.
    pub identity: &'a [Var<'a>],
    /// Whether Rollcall injects `TPU_*`, rather than another webhook.
    pub gets_tpu_variables: bool,
    /// A label that the pods of this group have, and no other pods do.
    pub group_label: Label<'a>,
    /// Every label that Rollcall's affinity terms may select on, in a pod of this kind.
    pub placement_labels: &'a [&'a str],
    /// The ServiceAccount for a launcher that does not specify one.
    pub launcher_account: &'a str,
}

/// A label and its value.
#[derive(Clone, Copy)]
pub struct Label<'a> {
    pub key: &'a str,
    pub value: &'a str,
}
