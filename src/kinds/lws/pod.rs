//! Mutates a new pod as the LeaderWorkerSet webhook does: identity labels, exclusive placement and `LWS_*` variables.
//!
//! The result must always equal that webhook's, because one group can hold pods admitted by either. Rollcall adds none
//! of these to a pod with `groupIdentity: Hash`.

use super::{
    keys,
    lws_webhook::{self, Identity},
    member::{self, LwsMember},
};
use crate::{
    base::{
        findings::Findings,
        names::{self, digest},
        settings::{SchedulerProvider, Settings},
        tags,
    },
    inject::{
        launcher,
        wiring::{self, Label, NewPod, placement},
    },
    model::pod::{
        Patch, PatchBuilder, PodMeta, Spec,
        env::{Var, var},
    },
};
use json_patch::jsonptr::Pointer;
use std::borrow::Cow;

/// The environment variables that every container of a LeaderWorkerSet gets.
pub const VARIABLES: [&str; 3] = ["LWS_LEADER_ADDRESS", "LWS_GROUP_SIZE", "LWS_WORKER_INDEX"];

// A member always has the name label and the size annotation, so both maps exist.
const LABELS: &Pointer = Pointer::from_static("/metadata/labels");
const ANNOTATIONS: &Pointer = Pointer::from_static("/metadata/annotations");
const SPEC: &Pointer = Pointer::from_static("/spec");

/// Builds the patch for a new pod. The LeaderWorkerSet validator also calls this, with the pods that would be created.
pub fn admit(meta: PodMeta<'_>, spec: Option<&Spec<'_>>, settings: &Settings, findings: &mut Findings) -> Patch {
    let Some(parsed) = LwsMember::parse(meta, findings) else { return Patch::default() };
    let Some(spec) = spec else {
        findings.error("spec", "is missing: a pod needs containers");
        return Patch::default();
    };
    let mutation = PodMutation::new(&parsed, meta);
    let is_ordinal = parsed.identity == Identity::Ordinal;
    let variables = is_ordinal.then(|| mutation.variables());
    let pod = NewPod {
        member: &parsed.member,
        annotations: meta.annotations,
        spec,
        settings,
        identity: variables.as_ref().map_or(&[], |variables| variables),
        gets_tpu_variables: is_ordinal,
        group_label: Label { key: keys::GROUP_KEY, value: &mutation.group_key },
        placement_labels: &[keys::GROUP_KEY, keys::SUBGROUP_KEY],
        launcher_account: &launcher::name(parsed.lws_name),
    };

    let mut patch = PatchBuilder::default();
    if is_ordinal {
        mutation.set_labels(&mut patch);
        mutation.set_subdomain(&mut patch);
        if settings.scheduler_provider == Some(SchedulerProvider::Volcano) && !lws_webhook::is_in_gang(meta) {
            mutation.set_pod_group(&mut patch);
        }
        mutation.place_exclusively(&pod, &mut patch, findings);
    }
    // Once the LeaderWorkerSet webhook has assigned the gang, the API server reinvokes this webhook, which removes the
    // label.
    let awaits_gang = lws_webhook::awaits_gang(meta, Some(spec));
    if awaits_gang != meta.labels.has(keys::AWAITS_GANG) {
        patch.set_or_remove(LABELS, keys::AWAITS_GANG, awaits_gang.then_some("true"));
    }
    placement::avoid_suspect_nodes(&pod, parsed.lws_name, &mut patch);
    wiring::wire(&pod, &mut patch, findings);
    patch.build()
}

struct PodMutation<'a> {
    parsed: &'a LwsMember<'a>,
    meta: PodMeta<'a>,
    group_key: Cow<'a, str>,
    /// The pod's subgroup, unless it is in none or an earlier admission has labelled it.
    new_subgroup: Option<Subgroup>,
}

struct Subgroup {
    index: String,
    key: String,
}

impl<'a> PodMutation<'a> {
    fn new(parsed: &'a LwsMember<'a>, meta: PodMeta<'a>) -> Self {
        let leader = parsed.member.group.name;
        let group_key = match meta.labels.get(keys::GROUP_KEY) {
            Some(key) => key.into(),
            None => member::group_key(meta.namespace, leader).into(),
        };
        let new_subgroup = match (parsed.member.subgroup(), meta.labels.get(keys::SUBGROUP_INDEX)) {
            (Some(index), None | Some("")) => {
                let index = index.to_string();
                Some(Subgroup { key: digest(&[leader, &index]), index })
            }
            _ => None,
        };
        Self { parsed, meta, group_key, new_subgroup }
    }

    fn variables(&self) -> [Var<'static>; 3] {
        let LwsMember { member, lws_name, group_index, .. } = self.parsed;
        // The LeaderWorkerSet webhook derives this name from the labels, regardless of the leader's actual name.
        let leader = member::leader_name(lws_name, group_index);
        let hosts = member::hosts(leader.into(), member.group.hosts.subdomain, self.meta.namespace);
        let [address, size, index] = VARIABLES;
        [
            var(address, hosts.address(0)),
            var(size, member.group.layout.size.get().to_string()),
            var(index, member.index.to_string()),
        ]
    }

    fn set_labels(&self, patch: &mut PatchBuilder) {
        let mut set_label = |key: &str, value: &str| {
            if self.meta.labels.get(key) != Some(value) {
                patch.set(LABELS, key, value);
            }
        };
        let member = &self.parsed.member;
        if member.is_leader() {
            set_label(keys::GROUP_INDEX, &self.parsed.group_index);
            set_label(keys::GROUP_KEY, &self.group_key);
        } else {
            set_label(keys::WORKER_INDEX, &member.index.to_string());
        }
        if let Some(subgroup) = &self.new_subgroup {
            set_label(keys::SUBGROUP_INDEX, &subgroup.index);
            set_label(keys::SUBGROUP_KEY, &subgroup.key);
        }
    }

    fn set_subdomain(&self, patch: &mut PatchBuilder) {
        let subdomain = self.parsed.member.group.hosts.subdomain;
        if subdomain != self.meta.subdomain {
            patch.set(SPEC, "subdomain", subdomain);
        }
    }

    fn set_pod_group(&self, patch: &mut PatchBuilder) {
        let revision = self.meta.labels.get(keys::REVISION).unwrap_or_default();
        let pod_group = [self.parsed.lws_name, &self.parsed.group_index, revision].join("-");
        if self.meta.annotations.get(keys::VOLCANO_GROUP) != Some(&pod_group) {
            patch.set(ANNOTATIONS, keys::VOLCANO_GROUP, &pod_group);
        }
    }

    fn place_exclusively(&self, pod: &NewPod<'_>, patch: &mut PatchBuilder, findings: &mut Findings) {
        let member = pod.member;
        // The LeaderWorkerSet controller pins the workers to the leader's topology domain with a node selector.
        let of_group = if member.is_leader() { self.topology(keys::EXCLUSIVE_TOPOLOGY, findings) } else { None };
        let of_subgroup = member.subgroup().and_then(|_| self.topology(keys::SUBGROUP_EXCLUSIVE_TOPOLOGY, findings));

        if let Some(topology) = of_group {
            placement::reserve_domain(pod.spec, topology, pod.group_label, patch);
        }
        // If the subgroup uses the same topology key as the group, the pod already has both the affinity and the
        // anti-affinity term for that key.
        if let (Some(topology), Some(subgroup)) = (of_subgroup, &self.new_subgroup)
            && of_subgroup != of_group
        {
            let label = Label { key: keys::SUBGROUP_KEY, value: &subgroup.key };
            placement::reserve_domain(pod.spec, topology, label, patch);
        }
        if of_group.is_some() || of_subgroup.is_some() {
            placement::warn_about_user_affinity(pod, findings);
        }
    }

    /// The topology key in the pod's `annotation`, if the pod has that annotation.
    fn topology(&self, annotation: &str, findings: &mut Findings) -> Option<&'a str> {
        let topology = self.meta.annotations.get(annotation)?;
        names::check_topology_key(tags::annotation(annotation), topology, findings);
        Some(topology)
    }
}
