//! Declares the ports that a head with `hostNetwork` listens on, so that the scheduler keeps two heads apart.

use super::frameworks::{self, Target};
use crate::{
    base::text::Text,
    contract::pod::{DEFAULT_PORT, PORT_VARIABLE},
    inject::supervisor,
    model::pod::{PatchBuilder, Spec},
};
use k8s_openapi::api::core::v1::ContainerPort;
use std::{collections::BTreeSet, num::NonZeroU16};

/// The schedulers that are known to check a pod's host ports. An empty name means the default one.
const PORT_AWARE: [&str; 6] =
    ["", "default-scheduler", "scheduler-plugins-scheduler", "volcano", "kai-scheduler", "yunikorn"];

/// Adds the ports to the main container, which is the `target`, unless the pod declares them already.
pub(super) fn reserve(target: &Target<'_>, spec: &Spec<'_>, patch: &mut PatchBuilder) {
    let Target { member, container, .. } = *target;
    // The kubelet fails a pod that is bound to a node where its ports are taken, whereas the agent waits for them.
    let is_scheduled =
        Text::or_empty(&spec.node_name).is_empty() && PORT_AWARE.contains(&Text::or_empty(&spec.scheduler_name));
    if !target.has_host_network || !is_scheduled || member.rank() != Some(0) {
        return;
    }
    // `envFrom` could set another port, but it rarely does.
    let of_agent = container.variable(PORT_VARIABLE).map_or(Some(DEFAULT_PORT), |_| supervisor::port(container));
    let of_agent = of_agent.filter(|_| member.options.is_supervised()).map(NonZeroU16::get);
    let ports: BTreeSet<u16> = frameworks::head_ports(target).into_iter().chain(of_agent).collect();
    let is_free = |port: &u16| *port != 0 && !spec.running_containers().any(|found| found.has_port(*port));
    for port in ports.into_iter().filter(is_free).map(i32::from) {
        let entry = ContainerPort { container_port: port, host_port: Some(port), ..ContainerPort::default() };
        patch.append(&container.path.pointer("ports"), container.port_names().next().is_some(), entry);
    }
}
