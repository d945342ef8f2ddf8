//! Classifies an address in a command by its form, without resolving it.

use crate::model::group::Member;
use std::net::IpAddr;

#[derive(Clone, Copy, PartialEq)]
pub enum Destination {
    /// A loopback or unspecified address, which reaches the pod that uses it.
    Loopback,
    Head,
    /// A pod other than the head, with the job's name and subdomain.
    Sibling,
    /// The address looks like a pod's DNS name, but belongs to no pod of the job.
    ForeignPod,
    /// The address may belong to a Service, or to a host outside the cluster.
    Unknown,
}

/// `address` may have a scheme and a port.
pub fn destination(address: &str, member: &Member<'_>) -> Destination {
    let address = address.trim_start_matches("tcp://");
    let host = match address.strip_prefix('[') {
        Some(bracketed) => bracketed.split(']').next(),
        None if address.parse::<IpAddr>().is_ok() => Some(address),
        None => address.split(':').next(),
    };
    let host = host.unwrap_or_default();
    if host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback() || ip.is_unspecified()) {
        return Destination::Loopback;
    }

    let hosts = &member.group.hosts;
    let labels: Vec<&str> = host.splitn(5, '.').collect();
    let (name, subdomain) = match labels[..] {
        _ if host.contains('$') => return Destination::Unknown,
        [name, subdomain] | [name, subdomain, _, "svc", ..] => (name, subdomain),
        [name, subdomain, namespace] if namespace == hosts.namespace => (name, subdomain),
        _ => return Destination::Unknown,
    };
    let is_numbered = name.rsplit_once('-').is_some_and(|(_, number)| number.parse::<u32>().is_ok());
    match subdomain == hosts.subdomain {
        true if name == hosts.name(member.ranks().start) => Destination::Head,
        true if name.starts_with(&*hosts.prefix) => Destination::Sibling,
        _ if is_numbered && subdomain != hosts.namespace => Destination::ForeignPod,
        _ => Destination::Unknown,
    }
}
