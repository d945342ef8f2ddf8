//! Resolving a member's name with the pod's DNS servers.
//!
//! The C library is not used, because it would load the modules that the image's `nsswitch.conf` names. Those are built
//! for the image's own C library, and can crash a statically linked program.

use super::Pending;
use hickory_resolver::{Resolver, config::ResolveHosts, net::NetError};
use std::{net::IpAddr, time::Duration};

const DNS_TIMEOUT: Duration = Duration::from_secs(2);

/// The IPv4 and IPv6 addresses of `name`, of which there is at least one. Nothing is cached.
pub async fn resolve(name: &str) -> Result<Vec<IpAddr>, Pending> {
    if let Ok(literal) = name.parse() {
        return Ok(vec![literal]);
    }
    let cause = match query(name).await {
        Ok(found) if !found.is_empty() => return Ok(found),
        Err(error) if !error.is_no_records_found() => format!(": the DNS query failed: {error}"),
        Ok(_) | Err(_) => ", which requires a headless Service".to_owned(),
    };
    Err(Pending::Network(format!("waiting for {name} to resolve{cause}")))
}

async fn query(name: &str) -> Result<Vec<IpAddr>, NetError> {
    let mut builder = Resolver::builder_tokio()?;
    let options = builder.options_mut();
    // The kubelet lists the pod's own name in /etc/hosts, which says nothing about what its peers can resolve.
    (options.use_hosts_file, options.timeout, options.attempts) = (ResolveHosts::Never, DNS_TIMEOUT, 1);
    Ok(builder.build()?.lookup_ip(name).await?.iter().collect())
}
