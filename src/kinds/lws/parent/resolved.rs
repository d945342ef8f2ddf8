//! A LeaderWorkerSet with its CRD's defaults applied, and the pods that its controller would create.

use super::view::{GroupTemplate, LeaderWorkerSet, LwsSpec, Network, RollingUpdate, Rollout, SubgroupPolicy};
use crate::{
    base::{tags::Tags, text::Text},
    kinds::{
        lws::{keys, lws_webhook::Identity, member},
        planned_pod::PlannedPod,
    },
    model::{
        group::{Layout, Subgroups},
        pod::{Claim, Metadata, Pod, Spec},
    },
};
use std::{fmt::Display, num::NonZeroU32};

// The paths of fields that several rules report errors on.
pub const SIZE: &str = "spec.leaderWorkerTemplate.size";
pub const SUBGROUP_SIZE: &str = "spec.leaderWorkerTemplate.subGroupPolicy.subGroupSize";
pub const ROLLING_UPDATE: &str = "spec.rolloutStrategy.rollingUpdateConfiguration";

/// A LeaderWorkerSet, or the one that a role of a DisaggregatedSet would become.
pub struct ResolvedLws<'a> {
    /// The LeaderWorkerSet's name. For a role the real name is generated, so this is a placeholder of the same length.
    pub name: String,
    pub namespace: &'a str,
    pub labels: &'a Tags<'a>,
    pub annotations: &'a Tags<'a>,
    pub spec: Option<&'a LwsSpec<'a>>,
    /// The path to `metadata` and `spec` in the object under review: empty, or a prefix such as `spec.roles[0].`.
    pub prefix: String,
    /// The field on which an invalid name is reported.
    pub name_field: String,
    /// The value of that field: the name of the LeaderWorkerSet or of the role.
    pub given_name: &'a str,
}

/// One of a LeaderWorkerSet's two pod templates.
#[derive(Clone, Copy)]
pub struct Template<'a> {
    /// `leaderTemplate` or `workerTemplate`.
    pub field: &'static str,
    pub pod: &'a Pod<'a>,
}

impl<'a> ResolvedLws<'a> {
    pub fn of(lws: &'a LeaderWorkerSet<'a>, namespace: &'a str) -> Self {
        Self::new(lws.metadata.as_ref(), lws.spec.as_ref(), namespace)
    }

    pub fn new(metadata: Option<&'a Metadata<'a>>, spec: Option<&'a LwsSpec<'a>>, namespace: &'a str) -> Self {
        let name = metadata.map_or("", Metadata::name);
        Self {
            name: name.to_owned(),
            namespace,
            labels: metadata.map_or(Tags::EMPTY, Metadata::labels),
            annotations: metadata.map_or(Tags::EMPTY, Metadata::annotations),
            spec,
            prefix: String::new(),
            name_field: "metadata.name".to_owned(),
            given_name: name,
        }
    }

    /// The same LeaderWorkerSet as the `role` at `position` of the DisaggregatedSet `parent`, in one of its slices.
    pub fn into_role(self, parent: &str, slice: i32, role: &'a str, position: usize) -> Self {
        Self {
            // `xxxxxxxx` is a placeholder for the revision hash.
            name: format!("{parent}-{slice}-xxxxxxxx-{role}"),
            prefix: format!("spec.roles[{position}]."),
            name_field: format!("spec.roles[{position}].name"),
            given_name: role,
            ..self
        }
    }

    /// The full path of a field of the LeaderWorkerSet, for use in messages.
    pub fn field(&self, path: impl Display) -> String {
        format!("{}{path}", self.prefix)
    }

    pub fn replicas(&self) -> i32 {
        self.spec.and_then(|spec| spec.replicas).unwrap_or(1)
    }

    pub fn size(&self) -> i32 {
        self.group().and_then(|group| group.size).unwrap_or(1)
    }

    pub fn identity(&self) -> Identity {
        Identity::named(self.spec.map_or("", |spec| Text::or_empty(&spec.group_identity)))
    }

    /// Whether `subGroupPolicy` has a type that this version of Rollcall does not know, and so cannot validate.
    pub fn has_unknown_subgroups(&self) -> bool {
        let policy = self.group().and_then(|group| group.sub_group_policy.as_ref());
        let policy_type = policy.map_or("", |policy| Text::or_empty(&policy.sub_group_policy_type));
        !["", keys::LEADER_WORKER, keys::LEADER_EXCLUDED].contains(&policy_type)
    }

    pub fn subgroup_policy(&self) -> Option<&'a SubgroupPolicy<'a>> {
        if self.has_unknown_subgroups() { None } else { self.group()?.sub_group_policy.as_ref() }
    }

    /// The host name of the leader of group number `group`, or `None` if the identity scheme is unknown.
    pub fn leader_host(&self, group: u32) -> Option<String> {
        match self.identity() {
            Identity::Ordinal => Some(member::leader_name(&self.name, &group.to_string())),
            Identity::Hash => Some(member::leader_name(&self.name, keys::HASH_PLACEHOLDER)),
            Identity::Unknown => None,
        }
    }

    pub fn leader_excluded(&self) -> bool {
        let policy_type = self.subgroup_policy().map_or("", |policy| Text::or_empty(&policy.sub_group_policy_type));
        policy_type == keys::LEADER_EXCLUDED
    }

    pub fn claims(&self) -> &'a [Claim<'a>] {
        self.group().and_then(|group| group.volume_claim_templates.as_deref()).unwrap_or_default()
    }

    pub fn rollout(&self) -> Option<&'a Rollout<'a>> {
        self.spec?.rollout_strategy.as_ref()
    }

    pub fn rolling_update(&self) -> Option<&'a RollingUpdate> {
        self.rollout()?.rolling_update_configuration.as_ref()
    }

    pub fn partition(&self) -> i32 {
        self.rolling_update().and_then(|update| update.partition).unwrap_or(0)
    }

    pub fn network(&self) -> Option<&'a Network<'a>> {
        self.spec?.network_config.as_ref()
    }

    /// `None` when a size is not positive.
    pub fn layout(&self) -> Option<Layout> {
        let positive = |number: i32| NonZeroU32::new(number.try_into().ok()?);
        let subgroups = match self.subgroup_policy() {
            Some(policy) => {
                Some(Subgroups { width: positive(policy.sub_group_size?)?, leader_excluded: self.leader_excluded() })
            }
            None => None,
        };
        Some(Layout::new(positive(self.size())?, subgroups))
    }

    /// The template of the pod `index`. The leader uses the workers' template if there is no `leaderTemplate`.
    pub fn template(&self, index: u32) -> Option<Template<'a>> {
        let group = self.group()?;
        match &group.leader_template {
            Some(pod) if index == 0 => Some(Template { field: "leaderTemplate", pod }),
            _ => Some(Template { field: "workerTemplate", pod: group.worker_template.as_ref()? }),
        }
    }

    pub fn wants_tpus(&self, index: u32) -> bool {
        self.template(index).and_then(|template| template.pod.spec.as_ref()).is_some_and(Spec::wants_tpus)
    }

    /// The pod `index` of group number `group`.
    pub fn pod(&self, group: u32, index: u32) -> Option<PlannedPod<'a>> {
        let layout = self.layout()?;
        let template = self.template(index)?;
        let leader = self.leader_host(group)?;
        let name = member::hosts(leader.as_str().into(), &self.name, self.namespace).name(index);
        let mut pod = PlannedPod::of(template.pod, self.namespace, name.clone(), name);
        pod.subdomain.clone_from(&self.name);
        self.add_common_metadata(&mut pod, &layout);
        if index == 0 {
            self.add_leader_metadata(&mut pod);
        } else {
            self.add_worker_metadata(&mut pod, group, leader);
        }
        if self.identity() == Identity::Hash {
            add_lws_webhook_metadata(&mut pod, index);
        }
        Some(pod)
    }

    fn add_common_metadata(&self, pod: &mut PlannedPod<'a>, layout: &Layout) {
        pod.labels.set(keys::LWS_NAME, self.name.clone());
        pod.labels.set(keys::REVISION, "0000000000");
        pod.annotations.set(keys::SIZE, layout.size.to_string());
        self.copy_annotation(keys::EXCLUSIVE_TOPOLOGY, pod);
        if let Some(subgroups) = layout.subgroups() {
            let policy = if subgroups.leader_excluded { keys::LEADER_EXCLUDED } else { keys::LEADER_WORKER };
            pod.annotations.set(keys::SUBGROUP_SIZE, subgroups.width.to_string());
            pod.annotations.set(keys::SUBGROUP_POLICY, policy);
            self.copy_annotation(keys::SUBGROUP_EXCLUSIVE_TOPOLOGY, pod);
        }
    }

    fn add_leader_metadata(&self, pod: &mut PlannedPod<'a>) {
        pod.labels.set(keys::WORKER_INDEX, "0");
        if self.has_subdomain_per_group() {
            pod.annotations.set(keys::SUBDOMAIN_POLICY, keys::UNIQUE_PER_REPLICA);
        }
    }

    fn add_worker_metadata(&self, pod: &mut PlannedPod<'a>, group: u32, leader: String) {
        pod.labels.set(keys::GROUP_INDEX, group.to_string());
        pod.labels.set(keys::GROUP_KEY, member::group_key(self.namespace, &leader));
        if self.wants_tpus(0) {
            pod.annotations.set(keys::LEADER_REQUESTS_TPUS, "true");
        }
        if self.has_subdomain_per_group() {
            pod.subdomain.clone_from(&leader);
        }
        pod.annotations.set(keys::LEADER_NAME, leader);
    }

    /// Copies an annotation from the LeaderWorkerSet to the pod.
    fn copy_annotation(&self, annotation: &'static str, pod: &mut PlannedPod<'a>) {
        if let Some(value) = self.annotations.get(annotation).filter(|value| !value.is_empty()) {
            pod.annotations.set(annotation, value);
        }
    }

    fn has_subdomain_per_group(&self) -> bool {
        self.network().is_some_and(|network| Text::or_empty(&network.subdomain_policy) == keys::UNIQUE_PER_REPLICA)
    }

    fn group(&self) -> Option<&'a GroupTemplate<'a>> {
        self.spec?.leader_worker_template.as_ref()
    }
}

/// Adds what the LeaderWorkerSet webhook would add. Rollcall configures a pod with `Hash` only after that webhook has
/// run.
fn add_lws_webhook_metadata(pod: &mut PlannedPod<'_>, index: u32) {
    pod.annotations.set(keys::GROUP_IDENTITY, keys::HASH);
    pod.labels.set(keys::GROUP_INDEX, keys::HASH_PLACEHOLDER);
    pod.labels.set(keys::GROUP_KEY, keys::HASH_PLACEHOLDER);
    pod.labels.set(keys::WORKER_INDEX, index.to_string());
}
