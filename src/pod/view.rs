//! The few fields of a pod that Rollcall reads, borrowed from the request.
//!
//! Everything else is skipped without being decoded. That is why a review is cheap, and why fields
//! that Rollcall has never heard of survive it. A list or map is an `Option` because a patch must
//! know whether to create it.

use super::Quantity;
use crate::{
    findings::Findings,
    group::{Naming, Options, Tags, keys},
};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};
use std::{borrow::Cow, fmt, num::NonZeroU32};

/// A string that is borrowed unless it holds escapes. Serde borrows a bare `Cow` only at the top of a field.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl Text<'_> {
    /// Kubernetes makes no difference between an absent string and an empty one.
    pub fn or_empty(text: &Option<Self>) -> &str {
        text.as_ref().map_or("", |text| &text.0)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a pod or pod template")]
pub struct Pod<'a> {
    pub metadata: Option<Metadata<'a>>,
    pub spec: Option<Spec<'a>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "an object's metadata")]
pub struct Metadata<'a> {
    pub name: Option<Text<'a>>,
    pub namespace: Option<Text<'a>>,
    pub labels: Option<Tags<'a>>,
    pub annotations: Option<Tags<'a>>,
    pub deletion_timestamp: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a pod's spec")]
pub struct Spec<'a> {
    pub containers: Option<Vec<Container<'a>>>,
    pub init_containers: Option<Vec<Container<'a>>>,
    pub volumes: Option<Vec<Volume<'a>>>,
    pub affinity: Option<Affinity<'a>>,
    pub subdomain: Option<Text<'a>>,
    pub service_account_name: Option<Text<'a>>,
    /// The old spelling, which the API server keeps in step.
    pub service_account: Option<Text<'a>>,
    pub automount_service_account_token: Option<bool>,
    pub security_context: Option<SecurityContext>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a container")]
pub struct Container<'a> {
    #[serde(default)]
    pub name: Text<'a>,
    pub env: Option<Vec<Variable<'a>>>,
    pub volume_mounts: Option<Vec<Mount<'a>>>,
    resources: Option<Resources>,
    restart_policy: Option<Text<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "an environment variable")]
pub struct Variable<'a> {
    #[serde(default)]
    pub name: Text<'a>,
    pub value: Option<Text<'a>>,
    pub value_from: Option<IgnoredAny>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a volume")]
pub struct Volume<'a> {
    #[serde(default)]
    pub name: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(bound = "'de: 'a", default, rename_all = "camelCase", expecting = "a volume mount")]
pub struct Mount<'a> {
    pub name: Text<'a>,
    pub mount_path: Text<'a>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a security context")]
pub struct SecurityContext {
    pub run_as_user: Option<i64>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "limits and requests")]
struct Resources {
    limits: Option<Devices>,
    requests: Option<Devices>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a map of quantities")]
struct Devices {
    #[serde(rename = "google.com/tpu")]
    tpu: Option<Quantity>,
    #[serde(rename = "nvidia.com/gpu")]
    nvidia: Option<Quantity>,
    #[serde(rename = "amd.com/gpu")]
    amd: Option<Quantity>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "an affinity")]
pub struct Affinity<'a> {
    pub pod_affinity: Option<Rules<'a>>,
    pub pod_anti_affinity: Option<Rules<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "affinity rules")]
pub struct Rules<'a> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub required: Option<Vec<Term<'a>>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(bound = "'de: 'a", default, rename_all = "camelCase", expecting = "an affinity term")]
pub struct Term<'a> {
    pub topology_key: Text<'a>,
    label_selector: Option<Selector<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a label selector")]
struct Selector<'a> {
    match_expressions: Option<Vec<Expression<'a>>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a selector's expression")]
struct Expression<'a> {
    #[serde(default)]
    key: Text<'a>,
}

/// Where in the pod a container stands. It prints as a field's path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slot {
    Regular(usize),
    Init(usize),
}

impl Slot {
    fn parts(self) -> (&'static str, usize) {
        match self {
            Self::Regular(position) => ("containers", position),
            Self::Init(position) => ("initContainers", position),
        }
    }

    /// The JSON pointer to one of the container's fields.
    pub fn pointer(self, field: &str) -> String {
        let (list, position) = self.parts();
        ["/spec/", list, "/", itoa::Buffer::new().format(position), "/", field].concat()
    }
}

impl fmt::Display for Slot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (list, position) = self.parts();
        write!(f, "spec.{list}[{position}]")
    }
}

impl<'a> Metadata<'a> {
    pub fn name(&self) -> &str {
        Text::or_empty(&self.name)
    }

    pub fn labels(&self) -> &Tags<'a> {
        self.labels.as_ref().unwrap_or(Tags::EMPTY)
    }

    pub fn annotations(&self) -> &Tags<'a> {
        self.annotations.as_ref().unwrap_or(Tags::EMPTY)
    }
}

impl<'a> Pod<'a> {
    pub fn labels(&self) -> &Tags<'a> {
        self.metadata.as_ref().map_or(Tags::EMPTY, Metadata::labels)
    }

    pub fn annotations(&self) -> &Tags<'a> {
        self.metadata.as_ref().map_or(Tags::EMPTY, Metadata::annotations)
    }

    /// The pod's slots, for one whose annotations were checked elsewhere.
    pub fn slots(&self) -> u32 {
        self.spec.as_ref().map_or(1, |spec| spec.slots(&Options::parse(self.annotations(), &mut Findings::default())))
    }

    /// `namespace` serves a pod that names none.
    pub fn naming<'s>(&'s self, namespace: &'s str) -> Naming<'s> {
        let own = self.metadata.as_ref().map_or("", |metadata| Text::or_empty(&metadata.namespace));
        Naming {
            name: self.metadata.as_ref().map_or("", Metadata::name),
            namespace: if own.is_empty() { namespace } else { own },
            subdomain: self.spec.as_ref().map_or("", |spec| Text::or_empty(&spec.subdomain)),
            labels: self.labels(),
            annotations: self.annotations(),
        }
    }
}

impl<'a> Spec<'a> {
    /// Regular containers, then init containers.
    pub fn all_containers(&self) -> impl Iterator<Item = (Slot, &Container<'a>)> + Clone {
        let regular = self.containers.iter().flatten().enumerate().map(|(at, found)| (Slot::Regular(at), found));
        regular.chain(self.init_containers.iter().flatten().enumerate().map(|(at, found)| (Slot::Init(at), found)))
    }

    /// The containers that run side by side: regular ones, then native sidecars.
    pub fn running_containers(&self) -> impl Iterator<Item = (Slot, &Container<'a>)> {
        self.all_containers().filter(|(slot, container)| !container.runs_alone(*slot))
    }

    /// The container that `kubectl exec` would choose.
    pub fn default_container(&self, annotations: &Tags<'_>) -> Option<(Slot, &Container<'a>)> {
        let named = annotations.get(keys::DEFAULT_CONTAINER);
        let found = self.running_containers().find(|(_, container)| Some(&*container.name.0) == named);
        found.or_else(|| self.running_containers().next())
    }

    pub fn wants_tpus(&self) -> bool {
        self.all_containers().any(|(_, container)| container.wants_tpus())
    }

    /// How many processes of a job the pod has room for.
    pub fn slots(&self, options: &Options<'_>) -> u32 {
        let gpus = || self.running_containers().fold(0, |sum, (_, container)| container.gpus().saturating_add(sum));
        options.slots.map_or_else(|| gpus().max(1), NonZeroU32::get)
    }

    /// The pod's ServiceAccount, unless that is the namespace's default.
    pub fn own_account(&self) -> Option<&str> {
        let spellings = [&self.service_account_name, &self.service_account].map(Text::or_empty);
        spellings.into_iter().find(|name| !name.is_empty()).filter(|name| *name != "default")
    }

    pub fn has_volume(&self, name: &str) -> bool {
        self.volumes.iter().flatten().any(|volume| volume.name.0 == name)
    }
}

impl<'a> Container<'a> {
    /// The entry that the kubelet uses: the last with that name.
    pub fn variable(&self, name: &str) -> Option<&Variable<'a>> {
        self.env.as_ref()?.iter().rev().find(|variable| variable.name.0 == name)
    }

    /// Whether this is an ordinary init container.
    pub fn runs_alone(&self, slot: Slot) -> bool {
        matches!(slot, Slot::Init(_)) && Text::or_empty(&self.restart_policy) != "Always"
    }

    pub fn wants_tpus(&self) -> bool {
        self.amount(|devices| devices.tpu).is_some()
    }

    fn gpus(&self) -> u32 {
        let amounts = [self.amount(|devices| devices.nvidia), self.amount(|devices| devices.amd)];
        amounts.into_iter().flatten().map(Quantity::units).sum::<u64>().try_into().unwrap_or(u32::MAX)
    }

    /// The limit, or else the request, unless it is zero.
    fn amount(&self, of: fn(&Devices) -> Option<Quantity>) -> Option<Quantity> {
        let resources = self.resources.as_ref()?;
        [&resources.limits, &resources.requests].into_iter().flatten().filter_map(of).find(|amount| !amount.is_zero())
    }
}

impl Term<'_> {
    pub fn selects_on(&self, label: &str) -> bool {
        let expressions = self.label_selector.iter().flat_map(|selector| &selector.match_expressions);
        expressions.flatten().any(|expression| expression.key.0 == label)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Tags<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Filter;
        impl<'de> Visitor<'de> for Filter {
            type Value = Tags<'de>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map of strings")
            }
            fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Tags<'de>, M::Error> {
                let mut tags = Tags::default();
                while let Some(Text(key)) = map.next_key()? {
                    if keys::matters(&key) {
                        tags.set(key, map.next_value::<Option<Text<'de>>>()?.unwrap_or_default().0);
                    } else {
                        map.next_value::<IgnoredAny>()?;
                    }
                }
                Ok(tags)
            }
        }
        deserializer.deserialize_map(Filter)
    }
}
