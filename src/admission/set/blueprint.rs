//! A set with its CRD's defaults filled in, and the pods that upstream's controller would make of it.

use super::view::{GroupTemplate, LeaderWorkerSet, RollingUpdate, SetSpec, SubgroupPolicy};
use crate::{
    group::{Layout, Naming, Subgroups, Tags, append_index, keys},
    names::digest,
    pod::{Metadata, Pod, Spec, Text},
};
use std::num::NonZeroU32;

/// A LeaderWorkerSet, or one role of a DisaggregatedSet.
pub struct Blueprint<'a> {
    /// The set's name. A role's is generated, and so stands for any of its length.
    pub name: String,
    pub namespace: &'a str,
    pub annotations: &'a Tags<'a>,
    pub spec: Option<&'a SetSpec<'a>>,
    /// What leads to `metadata` and `spec` in the object under review: nothing, or `spec.roles[0].`.
    pub prefix: String,
    /// The field to blame for the name, and its value.
    pub named_by: (String, &'a str),
}

/// A pod on its way to admission: a template, and what the controllers add to it.
pub struct Stamped<'a> {
    name: String,
    namespace: &'a str,
    subdomain: String,
    labels: Tags<'a>,
    annotations: Tags<'a>,
    pub spec: Option<&'a Spec<'a>>,
    /// `leaderTemplate` or `workerTemplate`.
    pub template: &'static str,
}

impl Stamped<'_> {
    pub fn naming(&self) -> Naming<'_> {
        let Self { name, namespace, subdomain, labels, annotations, .. } = self;
        Naming { name, namespace, subdomain, labels, annotations }
    }
}

impl<'a> Blueprint<'a> {
    pub fn of(set: &'a LeaderWorkerSet<'a>, namespace: &'a str) -> Self {
        let name = set.metadata.as_ref().map_or("", Metadata::name);
        Self {
            name: name.to_owned(),
            namespace,
            annotations: set.metadata.as_ref().map_or(Tags::EMPTY, Metadata::annotations),
            spec: set.spec.as_ref(),
            prefix: String::new(),
            named_by: ("metadata.name".to_owned(), name),
        }
    }

    /// How a message names a field of the set.
    pub fn field(&self, path: impl std::fmt::Display) -> String {
        format!("{}{path}", self.prefix)
    }

    pub fn replicas(&self) -> i32 {
        self.spec.and_then(|spec| spec.replicas).unwrap_or(1)
    }

    pub fn size(&self) -> i32 {
        self.group().and_then(|group| group.size).unwrap_or(1)
    }

    pub fn group(&self) -> Option<&'a GroupTemplate<'a>> {
        self.spec?.leader_worker_template.as_ref()
    }

    pub fn subgroup_policy(&self) -> Option<&'a SubgroupPolicy<'a>> {
        self.group()?.sub_group_policy.as_ref()
    }

    pub fn leader_excluded(&self) -> bool {
        self.subgroup_policy().is_some_and(|policy| Text::or_empty(&policy.sub_group_policy_type) == "LeaderExcluded")
    }

    pub fn rolling_update(&self) -> Option<&'a RollingUpdate> {
        self.spec?.rollout_strategy.as_ref()?.rolling_update_configuration.as_ref()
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
        Some(Layout { size: positive(self.size())?, subgroups })
    }

    /// The template of pod `index`, with its field's name. The workers' serves a leader that has none.
    pub fn template(&self, index: u32) -> Option<(&'static str, &'a Pod<'a>)> {
        let group = self.group()?;
        let own = group.leader_template.as_ref().filter(|_| index == 0).map(|pod| ("leaderTemplate", pod));
        own.or(group.worker_template.as_ref().map(|pod| ("workerTemplate", pod)))
    }

    pub fn wants_tpus(&self, index: u32) -> bool {
        self.template(index).and_then(|(_, pod)| pod.spec.as_ref()).is_some_and(Spec::wants_tpus)
    }

    pub fn pod(&self, group: u32, index: u32) -> Option<Stamped<'a>> {
        let (layout, (template, pod)) = (self.layout()?, self.template(index)?);
        let (mut labels, mut annotations) = (pod.labels().clone(), pod.annotations().clone());
        let leader = format!("{}-{group}", self.name);
        let network = self.spec.and_then(|spec| spec.network_config.as_ref());
        let own_subdomain =
            network.is_some_and(|network| Text::or_empty(&network.subdomain_policy) == "UniquePerReplica");
        let mut inherited = vec![keys::EXCLUSIVE_TOPOLOGY];

        labels.set(keys::SET_NAME, self.name.clone());
        labels.set(keys::REVISION, "0000000000");
        annotations.set(keys::SIZE, layout.size.to_string());
        if let Some(subgroups) = layout.subgroups {
            annotations.set(keys::SUBGROUP_SIZE, subgroups.width.to_string());
            annotations
                .set(keys::SUBGROUP_POLICY, if subgroups.leader_excluded { "LeaderExcluded" } else { "LeaderWorker" });
            inherited.push(keys::SUBGROUP_EXCLUSIVE_TOPOLOGY);
        }
        for key in inherited {
            if let Some(topology) = self.annotations.get(key).filter(|topology| !topology.is_empty()) {
                annotations.set(key, topology);
            }
        }

        let mut name = leader.clone();
        append_index(&mut name, index);
        let subdomain = if index == 0 {
            labels.set(keys::WORKER_INDEX, "0");
            if own_subdomain {
                annotations.set(keys::SUBDOMAIN_POLICY, "UniquePerReplica");
            }
            self.name.clone()
        } else {
            labels.set(keys::GROUP_INDEX, group.to_string());
            labels.set(keys::GROUP_KEY, digest(&[self.namespace, &leader]));
            annotations.set(keys::LEADER_NAME, leader.clone());
            if self.wants_tpus(0) {
                annotations.set(keys::LEADER_REQUESTS_TPUS, "true");
            }
            if own_subdomain { leader } else { self.name.clone() }
        };
        Some(Stamped {
            name,
            namespace: self.namespace,
            subdomain,
            labels,
            annotations,
            spec: pod.spec.as_ref(),
            template,
        })
    }
}
