//! Causes that no pod shows: a group's Service, its templates, and objects that Rollcall could not create.

use super::snapshot::{Error, Snapshot};
use crate::{
    inject::files,
    live::{
        cache::Kind,
        job::{self, Cause, LiveGroup, LiveMember, Reason},
    },
};
use std::collections::BTreeMap;

/// The problems with the groups' objects. An object that several groups share is checked once.
pub async fn causes(groups: &[LiveGroup], snapshot: &Snapshot<'_>) -> Result<Vec<Cause>, Error> {
    let mut by_service: BTreeMap<&str, Vec<&LiveGroup>> = BTreeMap::new();
    let mut by_template: BTreeMap<&str, &LiveGroup> = BTreeMap::new();
    for group in groups {
        if let (Some(name), 2..) = (&group.subdomain, group.members.len()) {
            by_service.entry(name).or_default().push(group);
        }
        if let Some(source) = &group.files {
            by_template.entry(source).or_insert(group);
        }
    }

    let mut causes = Vec::from_iter(groups.iter().find_map(|group| controller_problem(group, snapshot)));
    if !causes.is_empty() {
        // The same problem keeps the controller from creating the Service, so a missing Service is not reported.
        by_service.retain(|name, _| snapshot.get(Kind::SERVICE, name).is_some());
    }
    for (name, groups) in by_service {
        causes.extend(service_cause(name, &groups, snapshot).await?);
    }
    for (source, group) in by_template {
        let problem = template_problem(source, group, snapshot).await?;
        causes.extend(problem.map(|problem| Cause::new(Reason::TemplateFailed, problem)));
    }
    Ok(causes)
}

/// The group controller's unresolved warning event, which is attached to the leader or to the leader's Job.
fn controller_problem(group: &LiveGroup, snapshot: &Snapshot<'_>) -> Option<Cause> {
    let leader = group.leader()?;
    let problem = leader.found.iter().chain(&leader.owner).find_map(|root| snapshot.events.objects_problem(root))?;
    Some(Cause::new(Reason::Objects, problem))
}

async fn service_cause(name: &str, groups: &[&LiveGroup], snapshot: &Snapshot<'_>) -> Result<Option<Cause>, Error> {
    let service = snapshot.get(Kind::SERVICE, name).map(AsRef::as_ref);
    if let Some(service) = service.filter(|service| service.is_too_large()) {
        return Err(Error::TooLarge(service.too_large()));
    }
    let cause = groups.iter().find_map(|group| job::service_cause(name, service, &group.members));
    let (None, Some(service)) = (&cause, service) else { return Ok(cause) };
    let Some(selected) = snapshot.selected_by(service).await? else { return Ok(None) };

    let mut pods = groups.iter().flat_map(|group| &group.members).filter_map(LiveMember::object);
    Ok(pods.find(|pod| !selected.contains(&pod.uid)).map(|pod| {
        let message =
            format!("Service {name} does not select {}, so the pod's DNS name does not resolve", pod.key.name);
        Cause::new(Reason::Service, format!("{message}: delete the Service or widen its selector"))
    }))
}

/// Renders the templates as the controller would.
async fn template_problem(source: &str, group: &LiveGroup, snapshot: &Snapshot<'_>) -> Result<Option<String>, Error> {
    let config_map = snapshot.config_map(source).await?;
    Ok(match files::templates(source, config_map.as_ref()) {
        Ok(templates) => files::render(source, &templates, &group.roster(snapshot.namespace))?.err(),
        Err(problem) => Some(problem),
    })
}
