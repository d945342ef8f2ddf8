//! A member's way to the head.
//!
//! It goes by the head's name, and only while that leads to one pod. So a member that has joined has also seen what
//! its program needs: that the name leads to the head's current pod.

use super::link::{Hello, Link, Side, Welcome};
use crate::{
    agent::{
        barrier::{Pending, dns},
        supervise::config::Config,
    },
    contract::pod::PORT_VARIABLE,
};
use std::{net::IpAddr, time::Duration};
use tokio::{net::TcpStream, time::timeout};

/// For a connection and its welcome together.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// A connection to the head that has this IP.
pub struct Joined {
    pub link: Link,
    pub head: IpAddr,
}

/// Tries once, and says what it waits for if that fails. `life` differs between the lives of the pod's main container.
pub async fn join(config: &Config, life: u64) -> Result<Joined, Pending> {
    let (address, port) = (&config.flags.head_address, config.port);
    let found = dns::resolve(address).await?;
    let of_family = |own: &IpAddr| Vec::from_iter(found.iter().copied().filter(|ip| ip.is_ipv4() == own.is_ipv4()));
    let Some(&[head]) = config.pod.own_ips.iter().map(of_family).find(|ips| !ips.is_empty()).as_deref() else {
        return Err(Pending::Network(format!("waiting for {address} to resolve only to its current pod")));
    };
    let cause = match timeout(HANDSHAKE_TIMEOUT, greet(head, config, life)).await {
        Ok(Ok(link)) => return Ok(Joined { link, head }),
        Ok(Err(cause)) => cause,
        Err(_) => "no answer, as when its node is lost or a NetworkPolicy closes the port".to_owned(),
    };
    Err(Pending::Network(format!("waiting for the head, {address}, on port {port}: {cause}")))
}

async fn greet(head: IpAddr, config: &Config, life: u64) -> Result<Link, String> {
    let Config { flags, uid, port, .. } = config;
    let stream = TcpStream::connect((head, port.get())).await;
    let mut link = stream.and_then(Link::new).map_err(|error| error.kind().to_string())?;
    let hello = Hello { index: flags.index, life, proof: Side::Member.proof(uid, head) };
    let is_sent = link.outgoing.send(&hello).await.is_ok();
    match link.incoming.expect::<Welcome>().await {
        Some(welcome) if is_sent && Side::Head.is_proven(uid, head, &welcome.proof) => Ok(link),
        _ => Err(format!(
            "it has not let this pod in. It waits for its barrier to list the pod and for an older one to leave, or \
             another program has the port: {PORT_VARIABLE} changes that"
        )),
    }
}
