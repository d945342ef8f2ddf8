//! The view of a container.

use super::Quantity;
use crate::text::Text;
use json_patch::jsonptr::PointerBuf;
use serde::{Deserialize, de::IgnoredAny};
use std::fmt;

/// Most fields are boxed, so that a long list of empty containers takes little memory.
#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a container")]
pub struct Container<'a> {
    #[serde(default)]
    name: Text<'a>,
    image: Option<Text<'a>>,
    image_pull_policy: Option<Box<Text<'a>>>,
    command: Option<Box<[Text<'a>]>>,
    args: Option<Box<[Text<'a>]>>,
    env: Option<Box<[Variable<'a>]>>,
    volume_mounts: Option<Box<[VolumeMount<'a>]>>,
    resources: Option<Box<Resources>>,
    security_context: Option<Box<SecurityContext>>,
    restart_policy: Option<Box<Text<'a>>>,
}

/// As whom a container, or a whole pod, runs.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a security context")]
pub struct SecurityContext {
    pub run_as_user: Option<i64>,
    pub run_as_non_root: Option<bool>,
}

/// An entry of a container's `env`.
#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "an environment variable")]
pub struct Variable<'a> {
    #[serde(default)]
    pub name: Text<'a>,
    value: Option<Text<'a>>,
    value_from: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(bound = "'de: 'a", default, rename_all = "camelCase", expecting = "a volume mount")]
pub struct VolumeMount<'a> {
    pub name: Text<'a>,
    pub mount_path: Text<'a>,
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

/// Where in the pod a container stands. It prints as a field's path, such as `spec.containers[0]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContainerPath {
    Regular(usize),
    Init(usize),
}

/// A container, and where in the pod it stands.
#[derive(Clone, Copy)]
pub struct ContainerRef<'a> {
    pub path: ContainerPath,
    container: &'a Container<'a>,
}

impl Variable<'_> {
    /// The value, unless it comes from `valueFrom`, which admission cannot read.
    pub fn literal(&self) -> Option<&str> {
        if self.value_from.is_some() { None } else { Some(Text::or_empty(&self.value)) }
    }
}

impl ContainerPath {
    /// The JSON pointer to one of the container's fields.
    pub fn pointer(self, field: &str) -> PointerBuf {
        let (list, position) = self.parts();
        PointerBuf::from_tokens(["spec", list, itoa::Buffer::new().format(position), field])
    }

    fn parts(self) -> (&'static str, usize) {
        match self {
            Self::Regular(position) => ("containers", position),
            Self::Init(position) => ("initContainers", position),
        }
    }
}

impl fmt::Display for ContainerPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (list, position) = self.parts();
        write!(f, "spec.{list}[{position}]")
    }
}

impl<'a> ContainerRef<'a> {
    pub(super) fn new(path: ContainerPath, container: &'a Container<'a>) -> Self {
        Self { path, container }
    }

    /// The container's name.
    pub fn name(self) -> &'a str {
        &self.container.name
    }

    /// The container's image, which is empty if it names none.
    pub fn image(self) -> &'a str {
        Text::or_empty(&self.container.image)
    }

    /// Its `imagePullPolicy`.
    pub fn image_pull_policy(self) -> Option<&'a str> {
        self.container.image_pull_policy.as_deref().map(|policy| &**policy)
    }

    /// Its own `securityContext`, which overrides the pod's.
    pub fn security_context(self) -> Option<&'a SecurityContext> {
        self.container.security_context.as_deref()
    }

    /// The elements of `command` and of `args`, each with the name of its field.
    pub fn command_line(self) -> [(&'static str, &'a [Text<'a>]); 2] {
        let Container { command, args, .. } = self.container;
        [("command", command.as_deref().unwrap_or_default()), ("args", args.as_deref().unwrap_or_default())]
    }

    /// The entries of `env`, in order.
    pub fn variables(self) -> &'a [Variable<'a>] {
        self.container.env.as_deref().unwrap_or_default()
    }

    /// The entry that the kubelet uses: the last with that name.
    pub fn variable(self, name: &str) -> Option<&'a Variable<'a>> {
        self.variables().iter().rev().find(|variable| variable.name == name)
    }

    /// `None` when the container has no such list.
    pub(super) fn volume_mounts(self) -> Option<&'a [VolumeMount<'a>]> {
        self.container.volume_mounts.as_deref()
    }

    /// Whether this is an ordinary init container, and not a native sidecar or a regular container.
    pub fn runs_alone(self) -> bool {
        let is_sidecar = self.container.restart_policy.as_deref().is_some_and(|policy| *policy == "Always");
        matches!(self.path, ContainerPath::Init(_)) && !is_sidecar
    }

    /// Whether the container has a limit or a request for TPUs that is not zero.
    pub fn wants_tpus(self) -> bool {
        self.amount(|devices| devices.tpu).is_some()
    }

    pub(super) fn gpus(self) -> u32 {
        let amounts = [self.amount(|devices| devices.nvidia), self.amount(|devices| devices.amd)];
        amounts.into_iter().flatten().map(Quantity::units).sum::<u64>().try_into().unwrap_or(u32::MAX)
    }

    /// The limit for one kind of device, or else the request, unless it is zero.
    fn amount(self, device: fn(&Devices) -> Option<Quantity>) -> Option<Quantity> {
        let Resources { limits, requests } = self.container.resources.as_deref()?;
        [limits, requests].into_iter().flatten().filter_map(device).find(|amount| !amount.is_zero())
    }
}
