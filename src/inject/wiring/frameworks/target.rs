//! The input from which a framework computes its variables.

use crate::{
    inject::wiring::tpu::Process,
    model::{group::Member, pod::ContainerRef},
};

/// One of the user's containers, and what is known of its pod.
pub struct Target<'a> {
    pub member: &'a Member<'a>,
    pub container: ContainerRef<'a>,
    /// The address of the head.
    pub head: &'a str,
    /// The pod's slots.
    pub slots: u32,
    /// The pod's grace period.
    pub grace_seconds: u32,
    /// Whether the pod has `hostNetwork`.
    pub has_host_network: bool,
    /// Whether this is the container that `kubectl exec` chooses.
    pub is_main: bool,
    /// The container's position among the pod's TPU processes. In a pod with TPUs, a container without any gets the
    /// first position.
    pub tpu_process: Option<Process>,
}
