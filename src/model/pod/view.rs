//! The view of a pod's metadata and spec.

use super::{
    affinity::Affinity,
    container::{ContainerPath, ContainerRef, VolumeMount},
    containers::Containers,
    mesh,
    toleration::Toleration,
};
use crate::{
    base::{tags::Tags, text::Text},
    model::group::Options,
};
use serde::{Deserialize, de::IgnoredAny};
use std::collections::HashMap;

/// Names the container that `kubectl exec` chooses.
pub const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

/// The programs that start an MPI job.
const MPI_LAUNCHERS: [&str; 3] = ["mpirun", "mpiexec", "horovodrun"];

/// A pod, or a pod template.
#[derive(Debug, Default, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a pod or pod template")]
pub struct Pod<'a> {
    pub metadata: Option<Metadata<'a>>,
    pub spec: Option<Spec<'a>>,
}

/// The metadata of an object of any kind.
#[derive(Debug, Default, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "an object's metadata")]
pub struct Metadata<'a> {
    name: Option<Text<'a>>,
    namespace: Option<Text<'a>>,
    labels: Option<Tags<'a>>,
    annotations: Option<Tags<'a>>,
    deletion_timestamp: Option<IgnoredAny>,
}

/// A pod's spec.
#[derive(Debug, Default, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a pod's spec")]
pub struct Spec<'a> {
    pub containers: Option<Containers<'a>>,
    pub init_containers: Option<Containers<'a>>,
    pub volumes: Option<Vec<Volume<'a>>>,
    pub affinity: Option<Affinity<'a>>,
    pub hostname: Option<Text<'a>>,
    pub subdomain: Option<Text<'a>>,
    pub service_account_name: Option<Text<'a>>,
    /// The deprecated alias of `serviceAccountName`, which the API server keeps in sync.
    pub service_account: Option<Text<'a>>,
    pub automount_service_account_token: Option<bool>,
    pub scheduling_group: Option<IgnoredAny>,
    pub restart_policy: Option<Text<'a>>,
    pub active_deadline_seconds: Option<i64>,
    pub termination_grace_period_seconds: Option<i64>,
    pub tolerations: Option<Vec<Toleration<'a>>>,
    pub node_name: Option<Text<'a>>,
    pub scheduler_name: Option<Text<'a>>,
    pub host_network: Option<bool>,
    #[serde(rename = "hostIPC")]
    pub host_ipc: Option<bool>,
    pub dns_policy: Option<Text<'a>>,
    node_selector: Option<NodeSelector<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", expecting = "a map of strings")]
struct NodeSelector<'a> {
    #[serde(rename = "cloud.google.com/gke-tpu-topology")]
    tpu_topology: Option<Text<'a>>,
}

#[derive(Debug, Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase", expecting = "a volume")]
pub struct Volume<'a> {
    #[serde(default)]
    name: Text<'a>,
    config_map: Option<IgnoredAny>,
    secret: Option<IgnoredAny>,
    projected: Option<IgnoredAny>,
    #[serde(rename = "downwardAPI")]
    downward_api: Option<IgnoredAny>,
    image: Option<IgnoredAny>,
    persistent_volume_claim: Option<VolumeSource>,
    nfs: Option<VolumeSource>,
    csi: Option<VolumeSource>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a volume's source")]
struct VolumeSource {
    read_only: Option<bool>,
}

impl Volume<'_> {
    /// Whether nothing can be mounted inside this `mount` of the volume, unless the volume has the directory already.
    /// The kubelet creates such directories in the volumes that it fills itself.
    pub fn refuses_mount_points(&self, mount: &VolumeMount<'_>) -> bool {
        let is_filled = [self.config_map, self.secret, self.projected, self.downward_api].iter().any(Option::is_some);
        let mut sources = [&self.persistent_volume_claim, &self.nfs, &self.csi].into_iter().flatten();
        let is_read_only = self.image.is_some() || sources.any(|source| source.read_only == Some(true));
        !is_filled && (is_read_only || mount.read_only == Some(true))
    }
}

/// The metadata that determines a pod's position in its group, whether the pod is being admitted, cached or only
/// predicted.
#[derive(Clone, Copy)]
pub struct PodMeta<'a> {
    /// Empty at admission if the API server is to generate it.
    pub name: &'a str,
    pub namespace: &'a str,
    pub hostname: &'a str,
    pub subdomain: &'a str,
    pub labels: &'a Tags<'a>,
    pub annotations: &'a Tags<'a>,
}

impl<'a> Metadata<'a> {
    /// The object's name, which is empty if it has none.
    pub fn name(&self) -> &str {
        Text::or_empty(&self.name)
    }

    /// The object's labels.
    pub fn labels(&self) -> &Tags<'a> {
        self.labels.as_ref().unwrap_or(Tags::EMPTY)
    }

    /// Whether the object has a `labels` map, even an empty one.
    pub fn has_labels(&self) -> bool {
        self.labels.is_some()
    }

    /// The object's annotations.
    pub fn annotations(&self) -> &Tags<'a> {
        self.annotations.as_ref().unwrap_or(Tags::EMPTY)
    }

    /// Whether the object is terminating and only waits for its finalizers. No validation rule may block their removal.
    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

impl<'a> Pod<'a> {
    /// The pod's labels.
    pub fn labels(&self) -> &Tags<'a> {
        self.metadata.as_ref().map_or(Tags::EMPTY, Metadata::labels)
    }

    /// The pod's annotations.
    pub fn annotations(&self) -> &Tags<'a> {
        self.metadata.as_ref().map_or(Tags::EMPTY, Metadata::annotations)
    }

    /// The pod's number of process slots. Invalid annotations are reported elsewhere.
    pub fn slots(&self) -> u32 {
        self.spec.as_ref().map_or(1, |spec| spec.slots(&Options::of(self.annotations())))
    }

    /// The pod's [main container](Spec::default_container).
    pub fn default_container(&self) -> Option<ContainerRef<'_>> {
        self.spec.as_ref()?.default_container(self.annotations())
    }

    /// The pod's names, labels and annotations. The namespace is `default_namespace` unless the pod specifies one.
    pub fn meta<'s>(&'s self, default_namespace: &'s str) -> PodMeta<'s> {
        let namespace = self.metadata.as_ref().map_or("", |metadata| Text::or_empty(&metadata.namespace));
        PodMeta {
            name: self.metadata.as_ref().map_or("", Metadata::name),
            namespace: if namespace.is_empty() { default_namespace } else { namespace },
            hostname: self.spec.as_ref().map_or("", |spec| Text::or_empty(&spec.hostname)),
            subdomain: self.spec.as_ref().map_or("", |spec| Text::or_empty(&spec.subdomain)),
            labels: self.labels(),
            annotations: self.annotations(),
        }
    }
}

impl Spec<'_> {
    /// Regular containers, then init containers.
    pub fn all_containers(&self) -> impl Iterator<Item = ContainerRef<'_>> {
        let regular = self.containers.iter().flatten().zip((0..).map(ContainerPath::Regular));
        let init = self.init_containers.iter().flatten().zip((0..).map(ContainerPath::Init));
        regular.chain(init).map(|(container, path)| ContainerRef::new(path, container))
    }

    /// The containers that run concurrently: regular containers, then native sidecars.
    pub fn running_containers(&self) -> impl Iterator<Item = ContainerRef<'_>> {
        self.all_containers().filter(|container| !container.is_plain_init_container())
    }

    /// The regular containers that ask for accelerators.
    pub fn accelerated_containers(&self) -> impl Iterator<Item = ContainerRef<'_>> {
        self.all_containers()
            .filter(|found| matches!(found.path, ContainerPath::Regular(_)) && found.has_accelerators())
    }

    /// The pod's main container: the one that the annotations name, or else the only regular container with
    /// accelerators, or else the first that is not a service mesh proxy.
    pub fn default_container(&self, annotations: &Tags<'_>) -> Option<ContainerRef<'_>> {
        let name = annotations.get(DEFAULT_CONTAINER);
        if let Some(named) = self.running_containers().find(|container| Some(container.name()) == name) {
            return Some(named);
        }
        let first = self.running_containers().min_by_key(|container| mesh::is_proxy(container.name()))?;
        let mut accelerated = self.accelerated_containers();
        let (Some(only), None) = (accelerated.next(), accelerated.next()) else { return Some(first) };
        // An MPI launcher needs the host files, wherever the accelerators are. A container without a command cannot be
        // supervised: a new job is rejected for that, but a stored job must still get its replacement pods.
        let needs_first = || {
            MPI_LAUNCHERS.into_iter().any(|launcher| first.mentions(launcher))
                || (first.has_command() && !only.has_command() && Options::of(annotations).is_supervised())
        };
        Some(if only.path == first.path || needs_first() { first } else { only })
    }

    /// Whether the pod's containers are meant to run indefinitely.
    pub fn always_restarts(&self) -> bool {
        matches!(Text::or_empty(&self.restart_policy), "" | "Always")
    }

    /// The pod's `terminationGracePeriodSeconds`, with Kubernetes' default.
    pub fn grace_seconds(&self) -> u32 {
        self.termination_grace_period_seconds.map_or(30, |seconds| seconds.max(0).try_into().unwrap_or(u32::MAX))
    }

    /// Whether any container has a limit or a request for TPUs.
    pub fn wants_tpus(&self) -> bool {
        self.all_containers().any(ContainerRef::wants_tpus)
    }

    /// The pod's number of process slots: the value in `options`, or else its number of GPUs, or else 1.
    pub fn slots(&self, options: &Options<'_>) -> u32 {
        match options.slots {
            Some(slots) => slots.get(),
            None => self.gpus().max(1),
        }
    }

    /// The total GPUs of the containers that run concurrently.
    pub fn gpus(&self) -> u32 {
        self.running_containers().map(ContainerRef::gpus).fold(0, u32::saturating_add)
    }

    /// The shape of the TPU slice whose nodes the pod selects, such as `4x4`.
    pub fn tpu_topology(&self) -> Option<&str> {
        self.node_selector.as_ref()?.tpu_topology.as_deref()
    }

    /// The name of each volume.
    pub fn volume_names(&self) -> impl Iterator<Item = &str> {
        self.volumes.iter().flatten().map(|volume| &*volume.name)
    }

    /// Each volume, by its name.
    pub fn volumes_by_name(&self) -> HashMap<&str, &Volume<'_>> {
        self.volumes.iter().flatten().map(|volume| (&*volume.name, volume)).collect()
    }

    /// The pod's ServiceAccount, unless that is the namespace's default.
    pub fn custom_service_account(&self) -> Option<&str> {
        let spellings = [&self.service_account_name, &self.service_account].map(Text::or_empty);
        spellings.into_iter().find(|name| !name.is_empty()).filter(|name| *name != "default")
    }

    /// Whether the pod has a volume of this name.
    pub fn has_volume(&self, name: &str) -> bool {
        self.volume_names().any(|found| found == name)
    }
}
