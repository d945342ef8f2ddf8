//! Warns of a service mesh proxy that would intercept the agent's connection to the head.

use super::supervisor;
use crate::{
    contract::pod::DEFAULT_PORT,
    model::{
        group::{Options, WaitFor, keys},
        pod::{Pod, mesh::Mesh},
    },
};

/// The warning for a pod that has such a proxy, or for a template that requests one.
pub fn warning(pod: &Pod<'_>) -> Option<String> {
    let mesh = Mesh::of(pod.labels(), pod.annotations())?;
    let options = Options::of(pod.annotations());
    let (feature, port) = match (options.is_supervised(), options.wait_for()) {
        (true, _) => (keys::RESTART, supervisor::port(pod.default_container()?).unwrap_or(DEFAULT_PORT)),
        (_, WaitFor::Head(port)) => (keys::WAIT_FOR, port),
        _ => return None,
    };
    let Mesh { name, bypasses: [inbound, outbound], .. } = mesh;
    (!mesh.is_bypassed(pod.annotations(), port))
        .then(|| format!("{name}'s proxy breaks {feature}: list {port} in {inbound} and {outbound}"))
}
