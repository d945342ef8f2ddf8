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
        Some(spec) if spec.publish_not_ready_addresses != Some(true) && members.iter().any(is_unready) => {
            "publishes no DNS records for pods that are not ready: set publishNotReadyAddresses: true"
        }
        Some(_) => return None,
    };
    Some(Cause::new(Reason::Service, format!("Service {name} {problem}")))
}

fn is_unready(member: &LiveMember) -> bool {
    matches!(member.state, MemberState::Waiting | MemberState::NotReady)
}
