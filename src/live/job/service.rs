//! Checks that the group's Service lets the members' DNS names resolve.

use super::{
    cause::{Cause, Reason},
    member::{LiveMember, MemberState},
};
use crate::live::cache::Object;
use k8s_openapi::api::core::v1::Service;

/// What is wrong with `found`, the Service `name` under which the names of these `members` should resolve.
pub fn service_cause(name: &str, found: Option<&Object>, members: &[LiveMember]) -> Option<Cause> {
    let problem = match found.and_then(Object::view::<Service>).map(|service| service.spec.unwrap_or_default()) {
        None => "is missing, so the members' DNS names do not resolve: create a headless Service with that name",
        Some(spec) if spec.cluster_ip.as_deref() != Some("None") => {
            "is not headless, so the members' DNS names do not resolve: delete it or recreate it under another name"
        }
        Some(_) if found.is_some_and(Object::names_only_ready_pods) && members.iter().any(is_unready) => {
            "publishes no DNS records for pods that are not ready: set publishNotReadyAddresses: true"
        }
        Some(_) => return None,
    };
    Some(Cause::new(Reason::Service, format!("Service {name} {problem}")))
}

impl Object {
    /// Whether this Service is headless, and selects the pods of the `job` by the labels in their template.
    pub fn gives_names_to(&self, job: &Object) -> bool {
        let spec = self.view::<Service>().and_then(|service| service.spec).unwrap_or_default();
        let selector = spec.selector.unwrap_or_default();
        let job = job.json();
        let labels = &job["spec"]["template"]["metadata"]["labels"];
        spec.cluster_ip.as_deref() == Some("None")
            && !selector.is_empty()
            && selector.iter().all(|(key, value)| labels[key] == *value)
    }

    /// Whether this Service is headless, and gives DNS names only to pods that are ready.
    pub fn names_only_ready_pods(&self) -> bool {
        let spec = self.view::<Service>().and_then(|service| service.spec).unwrap_or_default();
        spec.cluster_ip.as_deref() == Some("None") && spec.publish_not_ready_addresses != Some(true)
    }
}

/// Whether the member's program runs without being ready, which may be because its peers cannot find it. The start barrier
/// does not wait for such a Service's names, and a supervisor gives its program the head's IP.
fn is_unready(member: &LiveMember) -> bool {
    member.state == MemberState::NotReady && !member.is_supervised()
}
