//! Service meshes, whose sidecar proxies intercept the traffic between a pod and its peers.
//!
//! A proxy accepts a connection before it knows whether the destination is listening, and keeps a connection open after
//! the peer has stopped responding.

use crate::base::tags::Tags;
use std::num::NonZeroU16;

/// A mesh that adds a proxy to pods.
pub struct Mesh {
    pub name: &'static str,
    /// The name of the proxy's container.
    proxy: &'static str,
    /// The label or annotation, and its value, with which a template requests the proxy.
    request: (&'static str, &'static str),
    /// The annotation that marks a pod with an injected proxy. Injection may be enabled for a whole namespace.
    mark: &'static str,
    /// The annotations that list the inbound and the outbound ports that bypass the proxy.
    pub bypasses: [&'static str; 2],
}

const MESHES: [Mesh; 2] = [
    Mesh {
        name: "Istio",
        proxy: "istio-proxy",
        request: ("sidecar.istio.io/inject", "true"),
        mark: "sidecar.istio.io/status",
        bypasses: ["traffic.sidecar.istio.io/excludeInboundPorts", "traffic.sidecar.istio.io/excludeOutboundPorts"],
    },
    Mesh {
        name: "Linkerd",
        proxy: "linkerd-proxy",
        request: ("linkerd.io/inject", "enabled"),
        mark: "linkerd.io/proxy-version",
        bypasses: ["config.linkerd.io/skip-inbound-ports", "config.linkerd.io/skip-outbound-ports"],
    },
];

/// Whether this is the name of a proxy's container.
pub fn is_proxy(container: &str) -> bool {
    MESHES.iter().any(|mesh| mesh.proxy == container)
}

impl Mesh {
    /// The mesh whose proxy a pod has, or a template requests, according to its labels and annotations.
    pub fn of(labels: &Tags<'_>, annotations: &Tags<'_>) -> Option<&'static Self> {
        MESHES.iter().find(|mesh| {
            let (key, value) = mesh.request;
            annotations.has(mesh.mark) || labels.get(key).or_else(|| annotations.get(key)) == Some(value)
        })
    }

    /// Whether connections to `port` bypass the proxy in both directions.
    pub fn is_bypassed(&self, annotations: &Tags<'_>, port: NonZeroU16) -> bool {
        self.bypasses.iter().all(|key| annotations.get(key).is_some_and(|list| has_port(list, port)))
    }
}

/// Whether a `list` such as `25,8000-8010` covers `port`.
fn has_port(list: &str, port: NonZeroU16) -> bool {
    list.split(',').any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        matches!((first.trim().parse(), last.trim().parse()), (Ok(first), Ok(last)) if (first..=last).contains(&port))
    })
}
