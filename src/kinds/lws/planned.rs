//! For preview: the first group of a LeaderWorkerSet, or of each role of a DisaggregatedSet.

use super::{
    keys,
    lws_webhook::Identity,
    parent::{self, LWS_KIND, LeaderWorkerSet, ResolvedLws},
};
use crate::{
    base::text::count,
    kinds::interface::PlannedGroup,
    model::{group::Layout, pod::Claim},
};
use serde::Deserialize;
use serde_json::Value;

pub fn groups<'a>(
    kind: &str,
    parent: &'a Value,
    namespace: &'a str,
) -> serde_json::Result<Vec<Box<dyn PlannedGroup + 'a>>> {
    if kind == LWS_KIND {
        let view = LeaderWorkerSet::deserialize(parent)?;
        return Ok(vec![Box::new(FirstGroup { json: parent, view, namespace, role: None })]);
    }
    let mut groups: Vec<Box<dyn PlannedGroup>> = Vec::new();
    for (position, json) in parent["spec"]["roles"].as_array().into_iter().flatten().enumerate() {
        let role = Role {
            parent: parent["metadata"]["name"].as_str().unwrap_or_default(),
            name: json["name"].as_str().unwrap_or_default(),
            position,
        };
        // A role has `metadata` and `spec` just as a LeaderWorkerSet does.
        groups.push(Box::new(FirstGroup {
            json,
            view: LeaderWorkerSet::deserialize(json)?,
            namespace,
            role: Some(role),
        }));
    }
    Ok(groups)
}

struct FirstGroup<'a> {
    /// The LeaderWorkerSet or the role.
    json: &'a Value,
    view: LeaderWorkerSet<'a>,
    namespace: &'a str,
    role: Option<Role<'a>>,
}

struct Role<'a> {
    /// The name of the DisaggregatedSet.
    parent: &'a str,
    name: &'a str,
    position: usize,
}

impl FirstGroup<'_> {
    fn resolved(&self) -> ResolvedLws<'_> {
        let resolved = ResolvedLws::of(&self.view, self.namespace);
        match &self.role {
            Some(role) => resolved.into_role(role.parent, 0, role.name, role.position),
            None => resolved,
        }
    }
}

impl PlannedGroup for FirstGroup<'_> {
    fn title(&self) -> String {
        let lws = self.resolved();
        let mut title = format!("{} of {}", count(lws.replicas(), "group"), count(lws.size(), "pod"));
        if let Some(role) = &self.role {
            title = format!("role {}: {title}", role.name);
        }
        if let Some(subgroups) = lws.layout().and_then(|layout| layout.subgroups()) {
            title = format!("{title}, in subgroups of {}", subgroups.width);
        }
        if lws.identity() == Identity::Hash {
            title = format!("{title}, where {} stands for random characters", keys::HASH_PLACEHOLDER);
        }
        title
    }

    fn layout(&self) -> Option<Layout> {
        self.resolved().layout()
    }

    fn size_field(&self) -> String {
        self.resolved().field(parent::SIZE)
    }

    fn pod(&self, index: u32) -> Option<Value> {
        let lws = self.resolved();
        let template = &self.json["spec"]["leaderWorkerTemplate"][lws.template(index)?.field];
        Some(lws.pod(0, index)?.to_json(template, lws.claims().iter().map(Claim::name)))
    }

    fn slots(&self, index: u32) -> u32 {
        self.resolved().template(index).map_or(1, |template| template.pod.slots())
    }
}
