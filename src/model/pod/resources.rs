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
/// How the words start that name a network device, which may be named after the GPU that it serves.
const NETWORK_DEVICES: [&str; 6] = ["net", "nic", "rdma", "roce", "efa", "gpudirect"];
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

    /// The limits and requests of CPU, memory and ephemeral storage.
    pub fn without_devices(&self) -> ResourceRequirements {
        let basic = |amounts: &Option<Amounts<'_>>| {
            let basic = Amounts::of(amounts).filter(|(name, _)| BASIC.contains(name));
            let written = basic.map(|(name, amount)| (name.to_owned(), resource::Quantity(amount.to_string())));
            amounts.is_some().then(|| written.collect())
        };
        ResourceRequirements { limits: basic(&self.limits), requests: basic(&self.requests), claims: None }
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

    /// Whether a device is an accelerator. Admission cannot read a resource claim, so it goes by the claim's name.
    pub fn has_accelerators(&self) -> bool {
        let devices = self.all().filter(|(name, amount)| name.contains('/') && !amount.is_zero()).map(|(name, _)| name);
        let claims = self.claims.iter().flatten().filter_map(|claim| claim.name.as_deref()).map(|name| &**name);
        devices.chain(claims).any(names_accelerator)
    }
}

fn names_accelerator(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let has_word = |prefixes: &[&str]| {
        let mut words = name.split(|next: char| !next.is_ascii_alphanumeric());
        words.any(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)))
    };
    (name.contains("gpu") || has_word(&ACCELERATORS)) && !has_word(&NETWORK_DEVICES)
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
