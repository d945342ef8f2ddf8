//! The view of a container's limits and requests.

use super::{Quantity, quantity::AnyAmount};
use crate::base::text::Text;
use k8s_openapi::{api::core::v1::ResourceRequirements, apimachinery::pkg::api::resource};
use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use std::{collections::HashMap, fmt};

pub const TPU: &str = "google.com/tpu";
/// The devices that Rollcall counts as slots.
pub const GPUS: [&str; 2] = ["nvidia.com/gpu", "amd.com/gpu"];
/// How the words start that name an accelerator other than a whole GPU, as in `aws.amazon.com/neuroncore`.
const ACCELERATORS: [&str; 11] =
    ["tpu", "mig", "neuron", "gaudi", "ascend", "npu", "xpu", "mlu", "ipu", "dcu", "accelerator"];
/// How the words start that name a device that computes nothing. A network device may be named after the GPU that it
/// serves.
const OTHER_DEVICES: [&str; 17] = [
    "net",
    "nic",
    "rdma",
    "erdma",
    "roce",
    "efa",
    "gpudirect",
    "infiniband",
    "hca",
    "mlnx",
    "mellanox",
    "sriov",
    "hostdev",
    "eni",
    "cxi",
    "fuse",
    "kvm",
];
/// The standard resources, which every container uses.
const BASIC: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];

/// A container's `resources`.
#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "limits and requests")]
pub struct Resources<'a> {
    limits: Option<Amounts<'a>>,
    requests: Option<Amounts<'a>>,
    claims: Option<Vec<ClaimRef<'a>>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a resource claim")]
struct ClaimRef<'a> {
    name: Option<Box<Text<'a>>>,
}

/// Limits, or requests.
#[derive(Debug)]
struct Amounts<'a>(Vec<(Text<'a>, Quantity)>);

impl Resources<'_> {
    /// Each limit, and then each request.
    pub fn all(&self) -> impl Iterator<Item = (&str, Quantity)> {
        Amounts::of(&self.limits).chain(Amounts::of(&self.requests))
    }

    /// The limit for `resource`, or else the request, unless it is zero.
    pub fn amount(&self, resource: &str) -> Option<Quantity> {
        self.all().find(|(name, amount)| *name == resource && !amount.is_zero()).map(|(_, amount)| amount)
    }

    /// The limits and requests of CPU, memory and ephemeral storage, for one of Rollcall's init containers.
    ///
    /// The kubelet's static CPU policy pins a container of a Guaranteed pod if it requests whole CPUs. An init container
    /// is pinned before the GPUs are chosen, and the main container must then reuse its CPUs, which may be on another
    /// NUMA node. One millicore less avoids that, and keeps the pod Guaranteed.
    pub fn for_init_container(&self) -> ResourceRequirements {
        let pinned =
            self.guaranteed("memory").and(self.guaranteed("cpu")).filter(|cpu| cpu.millis().is_multiple_of(1000));
        let write = |(name, amount): (&str, Quantity)| {
            let text = match pinned {
                Some(cpu) if name == "cpu" => format!("{}m", cpu.millis().saturating_sub(1)),
                _ => amount.to_string(),
            };
            (name.to_owned(), resource::Quantity(text))
        };
        let basic = |amounts: &Option<Amounts<'_>>| {
            let basic = Amounts::of(amounts).filter(|(name, _)| BASIC.contains(name));
            amounts.is_some().then(|| basic.map(write).collect())
        };
        ResourceRequirements { limits: basic(&self.limits), requests: basic(&self.requests), claims: None }
    }

    /// The limit for `resource`, if the request equals it. A missing request defaults to the limit.
    fn guaranteed(&self, resource: &str) -> Option<Quantity> {
        let find = |amounts| Amounts::of(amounts).find(|(name, _)| *name == resource).map(|(_, amount)| amount);
        let limit = find(&self.limits).filter(|limit| !limit.is_zero())?;
        find(&self.requests).is_none_or(|request| request.millis() == limit.millis()).then_some(limit)
    }

    /// The resources whose request exceeds their limit.
    pub fn above_limits(&self) -> Vec<&str> {
        let limits: HashMap<&str, Quantity> = Amounts::of(&self.limits).collect();
        let is_above = |(name, amount): &(&str, Quantity)| limits.get(name).is_some_and(|most| amount.exceeds(*most));
        Amounts::of(&self.requests).filter(is_above).map(|(name, _)| name).collect()
    }

    /// The requested devices that have no limit. Only the built-in Kubernetes resources may omit the limit.
    pub fn devices_without_limits(&self) -> Vec<&str> {
        let limits: HashMap<&str, Quantity> = Amounts::of(&self.limits).collect();
        let is_device = |name: &str| name.contains('/') && !name.contains("kubernetes.io/");
        let requested = Amounts::of(&self.requests).map(|(name, _)| name);
        requested.filter(|name| is_device(name) && !limits.contains_key(name)).collect()
    }

    /// Whether the container gets devices through a resource claim.
    pub fn has_claims(&self) -> bool {
        self.claims.as_ref().is_some_and(|claims| !claims.is_empty())
    }

    /// Whether a device is known to be an accelerator.
    pub fn has_accelerators(&self) -> bool {
        let is_accelerator = |name: &str| name.to_ascii_lowercase().contains("gpu") || has_word(name, &ACCELERATORS);
        self.devices().any(|name| is_accelerator(name) && !has_word(name, &OTHER_DEVICES))
    }

    /// Whether any device is not known to be something other than an accelerator, such as a network device.
    pub fn may_have_accelerators(&self) -> bool {
        self.devices().any(|name| !has_word(name, &OTHER_DEVICES))
    }

    /// The names of the extended resources and of the resource claims, whose content admission cannot read.
    fn devices(&self) -> impl Iterator<Item = &str> {
        let devices = self.all().filter(|(name, amount)| name.contains('/') && !amount.is_zero()).map(|(name, _)| name);
        devices.chain(self.claims.iter().flatten().filter_map(|claim| claim.name.as_deref()).map(|name| &**name))
    }
}

/// Whether a word of the device's `name` starts with one of the `prefixes`.
fn has_word(name: &str, prefixes: &[&str]) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|next: char| !next.is_ascii_alphanumeric());
    words.any(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)))
}

impl Amounts<'_> {
    fn of(amounts: &Option<Self>) -> impl Iterator<Item = (&str, Quantity)> {
        amounts.iter().flat_map(|amounts| &amounts.0).map(|(name, amount)| (&**name, *amount))
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Amounts<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(AmountsVisitor)
    }
}

struct AmountsVisitor;

impl<'de> Visitor<'de> for AmountsVisitor {
    type Value = Amounts<'de>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of quantities")
    }

    /// Device amounts must be valid, because injection depends on them. Other invalid quantities are left for the API
    /// server to reject.
    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Amounts<'de>, M::Error> {
        let mut amounts = Vec::new();
        while let Some(name) = map.next_key::<Text<'de>>()? {
            let amount = if name == TPU || GPUS.contains(&&*name) {
                map.next_value()?
            } else {
                map.next_value::<AnyAmount>()?.0
            };
            amounts.extend(amount.map(|amount| (name, amount)));
        }
        Ok(Amounts(amounts))
    }
}
