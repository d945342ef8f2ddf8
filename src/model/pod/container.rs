//! The view of a container.

use super::{
    ExitRule, Probe, Quantity,
    resources::{GPUS, Resources, TPU},
};
use crate::{base::text::Text, contract::serving::CheckKind};
use json_patch::jsonptr::PointerBuf;
use k8s_openapi::api::core::v1::{ResourceRequirements, SeccompProfile};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::{Deserialize, de::IgnoredAny};
use std::fmt;

/// Most fields are boxed, so that a long list of empty containers takes little memory.
#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a container")]
pub struct Container<'a> {
    #[serde(default)]
    name: Text<'a>,
    image: Option<Box<Text<'a>>>,
    image_pull_policy: Option<Box<Text<'a>>>,
    command: Option<Box<List<Text<'a>>>>,
    args: Option<Box<List<Text<'a>>>>,
    env: Option<Box<List<Variable<'a>>>>,
    volume_mounts: Option<Box<List<VolumeMount<'a>>>>,
    ports: Option<Box<List<Port<'a>>>>,
    resources: Option<Box<Resources<'a>>>,
    security_context: Option<Box<SecurityContext>>,
    restart_policy: Option<Box<Text<'a>>>,
    restart_policy_rules: Option<Box<List<ExitRule<'a>>>>,
    termination_message_policy: Option<Box<Text<'a>>>,
    env_from: Option<Box<List<IgnoredAny>>>,
    readiness_probe: Option<Box<Probe>>,
    liveness_probe: Option<Box<Probe>>,
    startup_probe: Option<Box<Probe>>,
    termination_message_path: Option<Box<Text<'a>>>,
    tty: Option<bool>,
    lifecycle: Option<Box<Lifecycle>>,
}

/// A list that takes one machine word when boxed, whereas a boxed slice takes two.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
struct List<T>(Box<[T]>);

/// The items of a list that may be absent.
fn items<T>(list: &Option<Box<List<T>>>) -> &[T] {
    list.as_ref().map_or(&[], |list| &list.0)
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a container's hooks")]
struct Lifecycle {
    post_start: Option<IgnoredAny>,
    pre_stop: Option<Box<Probe>>,
}

/// The user, group and seccomp profile that a container runs with.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a security context")]
pub struct SecurityContext {
    pub run_as_user: Option<i64>,
    pub run_as_group: Option<i64>,
    pub run_as_non_root: Option<bool>,
    pub seccomp_profile: Option<Box<SeccompProfile>>,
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
    pub read_only: Option<bool>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a port")]
struct Port<'a> {
    name: Option<Text<'a>>,
    container_port: Option<i32>,
}

/// A container's position in its pod. Displays as a field path, such as `spec.containers[0]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ContainerPath {
    Regular(usize),
    Init(usize),
}

/// A container and its position in the pod.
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
        PointerBuf::from_tokens(["spec", list, &position.to_string(), field])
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
        self.container.image.as_deref().map_or("", |image| image)
    }

    /// The container's `imagePullPolicy`.
    pub fn image_pull_policy(self) -> Option<&'a str> {
        self.container.image_pull_policy.as_deref().map(|policy| &**policy)
    }

    /// Whether the container's `terminationMessagePolicy` publishes the end of its log in the pod's status.
    pub fn publishes_log(self) -> bool {
        self.container.termination_message_policy.as_deref().is_some_and(|policy| *policy == "FallbackToLogsOnError")
    }

    /// The container's own `securityContext`, which overrides the pod's.
    pub fn security_context(self) -> Option<&'a SecurityContext> {
        self.container.security_context.as_deref()
    }

    /// The elements of `command`.
    pub fn command(self) -> &'a [Text<'a>] {
        items(&self.container.command)
    }

    /// The elements of `command` and of `args`, each with the name of its field.
    pub fn command_line(self) -> [(&'static str, &'a [Text<'a>]); 2] {
        let Container { command, args, .. } = self.container;
        [("command", items(command)), ("args", items(args))]
    }

    /// The texts in which the kubelet expands references: its command line, and its variables' values.
    pub fn texts(self) -> impl Iterator<Item = &'a str> {
        let elements = self.command_line().into_iter().flat_map(|(_, elements)| elements).map(|element| &**element);
        elements.chain(self.variables().iter().filter_map(Variable::literal))
    }

    /// Whether `text` occurs in the command line, or in the name or value of an environment variable.
    pub fn mentions(self, text: &str) -> bool {
        self.texts().chain(self.variables().iter().map(|found| &*found.name)).any(|found| found.contains(text))
    }

    /// Whether the container has a `command`, and so does not run its image's entry point.
    pub fn has_command(self) -> bool {
        !items(&self.container.command).is_empty()
    }

    /// The entries of `env`, in order.
    pub fn variables(self) -> &'a [Variable<'a>] {
        items(&self.container.env)
    }

    /// The entry that the kubelet uses: the last with that name.
    pub fn variable(self, name: &str) -> Option<&'a Variable<'a>> {
        self.variables().iter().rev().find(|variable| variable.name == name)
    }

    /// `None` when the container has no such list.
    pub(super) fn volume_mounts(self) -> Option<&'a [VolumeMount<'a>]> {
        self.container.volume_mounts.as_ref().map(|mounts| &*mounts.0)
    }

    /// The volume that the container mounts at `path`.
    pub fn volume_at(self, path: &str) -> Option<&'a str> {
        let mut mounts = self.volume_mounts().into_iter().flatten();
        mounts.find(|mount| mount.mount_path.trim_end_matches('/') == path).map(|mount| &*mount.name)
    }

    /// The innermost mount of a directory above `path`.
    pub fn mount_around(self, path: &str) -> Option<&'a VolumeMount<'a>> {
        let is_around = |mount: &&VolumeMount<'_>| {
            path.strip_prefix(mount.mount_path.trim_end_matches('/')).is_some_and(|rest| rest.starts_with('/'))
        };
        self.volume_mounts().into_iter().flatten().filter(is_around).max_by_key(|mount| mount.mount_path.len())
    }

    /// Whether this is an ordinary init container, and not a native sidecar or a regular container.
    pub fn is_plain_init_container(self) -> bool {
        matches!(self.path, ContainerPath::Init(_)) && self.restart_policy() != "Always"
    }

    /// The container's own `restartPolicy`, which overrides the pod's. Empty if it has none.
    pub fn restart_policy(self) -> &'a str {
        self.container.restart_policy.as_deref().map_or("", |policy| policy)
    }

    /// The container's `restartPolicyRules`.
    pub fn restart_rules(self) -> &'a [ExitRule<'a>] {
        items(&self.container.restart_policy_rules)
    }

    /// The volume name of each of the container's mounts.
    pub fn mounted_volumes(self) -> impl Iterator<Item = &'a str> {
        self.volume_mounts().into_iter().flatten().map(|mount| &*mount.name)
    }

    /// The name of each port, which is empty for an unnamed port.
    pub fn port_names(self) -> impl Iterator<Item = &'a str> {
        items(&self.container.ports).iter().map(|port| Text::or_empty(&port.name))
    }

    /// Whether the container takes variables from a ConfigMap or a Secret, under names that are not in the pod.
    pub fn has_env_from(self) -> bool {
        !items(&self.container.env_from).is_empty()
    }

    /// Whether the container has a readiness probe.
    pub fn has_readiness_probe(self) -> bool {
        self.container.readiness_probe.is_some()
    }

    /// The container's probe of this `kind`.
    pub fn probe(self, kind: CheckKind) -> Option<&'a Probe> {
        match kind {
            CheckKind::Startup => self.container.startup_probe.as_deref(),
            CheckKind::Readiness => self.container.readiness_probe.as_deref(),
            CheckKind::Liveness => self.container.liveness_probe.as_deref(),
        }
    }

    /// The ports in the same pod that the container's probes connect to.
    pub fn probed_ports(self) -> impl Iterator<Item = u64> {
        let Container { readiness_probe, liveness_probe, startup_probe, .. } = self.container;
        let probes = [readiness_probe, liveness_probe, startup_probe].into_iter().flatten();
        probes.filter_map(move |probe| self.probed_port(probe)).map(u64::from)
    }

    /// The port in the same pod that one of the container's probes or hooks connects to.
    pub fn probed_port(self, probe: &Probe) -> Option<u16> {
        let number = match probe.connection()?.port.as_ref()? {
            IntOrString::Int(number) => *number,
            IntOrString::String(name) => {
                items(&self.container.ports).iter().find(|port| Text::or_empty(&port.name) == name)?.container_port?
            }
        };
        number.try_into().ok().filter(|number| *number != 0)
    }

    /// Whether the container declares this port.
    pub fn has_port(self, number: u16) -> bool {
        items(&self.container.ports).iter().any(|port| port.container_port == Some(number.into()))
    }

    /// The command of the startup probe, if there is a startup probe. Empty unless it is an `exec` probe.
    pub fn startup_command(self) -> Option<&'a [String]> {
        self.container.startup_probe.as_deref().map(Probe::command)
    }

    /// The command of the readiness probe, if there is a readiness probe. Empty unless it is an `exec` probe.
    pub fn readiness_command(self) -> Option<&'a [String]> {
        self.container.readiness_probe.as_deref().map(Probe::command)
    }

    /// Whether the container has a `postStart` hook.
    pub fn has_post_start_hook(self) -> bool {
        self.container.lifecycle.as_ref().is_some_and(|hooks| hooks.post_start.is_some())
    }

    /// The container's `preStop` hook.
    pub fn pre_stop_hook(self) -> Option<&'a Probe> {
        self.container.lifecycle.as_ref()?.pre_stop.as_deref()
    }

    /// The container's `terminationMessagePath`.
    pub fn termination_log(self) -> Option<&'a str> {
        self.container.termination_message_path.as_deref().map(|path| &**path).filter(|path| !path.is_empty())
    }

    /// Whether the container has a TTY.
    pub fn has_terminal(self) -> bool {
        self.container.tty == Some(true)
    }

    /// Each resource limit, and then each request.
    pub fn resources(self) -> impl Iterator<Item = (&'a str, Quantity)> {
        self.container.resources.iter().flat_map(|resources| resources.all())
    }

    /// The limits and requests for CPU, memory and ephemeral storage that an init container takes from this container.
    pub fn resources_for_init_container(self) -> Option<ResourceRequirements> {
        self.container.resources.as_deref().map(Resources::for_init_container)
    }

    /// The resources whose request exceeds their limit.
    pub fn requests_above_limits(self) -> Vec<&'a str> {
        self.container.resources.as_deref().map(Resources::above_limits).unwrap_or_default()
    }

    /// The devices that have a request but no limit.
    pub fn devices_without_limits(self) -> Vec<&'a str> {
        self.container.resources.as_deref().map(Resources::devices_without_limits).unwrap_or_default()
    }

    /// Whether the container gets devices through a resource claim.
    pub fn has_claims(self) -> bool {
        self.container.resources.as_deref().is_some_and(Resources::has_claims)
    }

    /// Whether the container asks for a device that may be an accelerator, as any unknown device may.
    pub fn may_have_accelerators(self) -> bool {
        self.container.resources.as_deref().is_some_and(Resources::may_have_accelerators)
    }

    /// Whether the container asks for a GPU, a TPU or another accelerator.
    pub fn has_accelerators(self) -> bool {
        self.container.resources.as_deref().is_some_and(Resources::has_accelerators)
    }

    /// Whether the container has a limit or a request for TPUs that is not zero.
    pub fn wants_tpus(self) -> bool {
        self.amount(TPU).is_some()
    }

    /// How many TPU chips the container has.
    pub fn tpus(self) -> u64 {
        self.amount(TPU).map_or(0, Quantity::units)
    }

    /// How many GPUs the container has.
    pub fn gpus(self) -> u32 {
        let amounts = GPUS.into_iter().filter_map(|resource| self.amount(resource));
        amounts.map(Quantity::units).sum::<u64>().try_into().unwrap_or(u32::MAX)
    }

    fn amount(self, resource: &str) -> Option<Quantity> {
        self.container.resources.as_deref()?.amount(resource)
    }
}
