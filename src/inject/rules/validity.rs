//! Common reasons for the API server to reject a pod. For an exact answer, `rollcall preview` asks the API server.

use super::{Job, Template};
use crate::{
    base::{findings::Findings, names, text::Text},
    inject::files,
    model::{
        group::{Options, WaitFor},
        pod::{ContainerRef, Spec},
    },
};
use std::{collections::HashSet, fmt::Display};

const REJECTED: &str = "so the API server would reject the pod";
const LABEL_RULE: &str = "use up to 63 lower-case letters, digits and '-'";
const PORT_RULE: &str = "use up to 15 lower-case letters, digits and single '-', with at least one letter";

pub(super) fn check(template: &Template<'_>, spec: &Spec<'_>, findings: &mut Findings) {
    let mut volumes = Names::new(names::is_dns_label, LABEL_RULE);
    for (position, name) in spec.volume_names().enumerate() {
        volumes.add(format_args!("spec.volumes[{position}].name"), name, findings);
    }
    for name in template.claims.iter().filter(|name| !names::is_dns_label(name)) {
        findings.warn(format_args!(
            "the volume claim template {name:?} is not a valid volume name, {REJECTED}: {LABEL_RULE}"
        ));
    }
    volumes.seen.extend(&template.claims);
    let options = Options::of(template.pod.annotations());
    let is_injected = |name: &str| match name {
        files::VOLUME => options.files.is_some(),
        _ => name.starts_with("rollcall-") && (template.is_launcher || options.wait_for() != WaitFor::None),
    };

    if spec.running_containers().next().is_none() {
        findings.warn(format_args!("spec.containers is empty, {REJECTED}: add a container"));
    }
    let mut containers = Names::new(names::is_dns_label, LABEL_RULE);
    for container in spec.all_containers() {
        let path = container.path;
        containers.add(format_args!("{path}.name"), container.name(), findings);
        if container.image().is_empty() {
            findings.warn(format_args!("{path}.image is missing, {REJECTED}: set an image"));
        }
        for name in container.mounted_volumes().filter(|name| !volumes.seen.contains(name) && !is_injected(name)) {
            findings.warn(format_args!(
                "{path}.volumeMounts: volume {name:?} is not defined, {REJECTED}: add it to spec.volumes"
            ));
        }
        check_ports(container, findings);
        for device in container.devices_without_limits() {
            findings.warn(format_args!(
                "{path}.resources: {device} has a request but no limit, {REJECTED}: set an equal limit"
            ));
        }
        for resource in container.requests_above_limits() {
            findings.warn(format_args!(
                "{path}.resources: the request for {resource} is above its limit, {REJECTED}: \
                lower the request or raise the limit"
            ));
        }
    }
}

/// With `hostNetwork`, a pod uses the node's DNS resolver unless its `dnsPolicy` selects the cluster's or a custom one.
pub(super) fn check_dns(job: &Job<'_>, spec: &Spec<'_>, findings: &mut Findings) {
    let has_resolver = matches!(Text::or_empty(&spec.dns_policy), "ClusterFirstWithHostNet" | "None");
    if job.size > 1 && spec.host_network == Some(true) && !has_resolver {
        findings.warn(
            "spec.hostNetwork is true, so the DNS names of the other pods will not resolve: set dnsPolicy: \
                ClusterFirstWithHostNet",
        );
    }
}

fn check_ports(container: ContainerRef<'_>, findings: &mut Findings) {
    let mut ports = Names::new(names::is_port_name, PORT_RULE);
    for (position, name) in container.port_names().enumerate().filter(|(_, name)| !name.is_empty()) {
        ports.add(format_args!("{}.ports[{position}].name", container.path), name, findings);
    }
}

/// A set of names that must be valid and unique.
struct Names<'a> {
    is_valid: fn(&str) -> bool,
    rule: &'static str,
    seen: HashSet<&'a str>,
}

impl<'a> Names<'a> {
    fn new(is_valid: fn(&str) -> bool, rule: &'static str) -> Self {
        Self { is_valid, rule, seen: HashSet::new() }
    }

    fn add(&mut self, field: impl Display, name: &'a str, findings: &mut Findings) {
        let is_new = self.seen.insert(name);
        if !(self.is_valid)(name) {
            findings.warn(format_args!("{field}: {name:?} is not valid, {REJECTED}: {}", self.rule));
        } else if !is_new {
            findings.warn(format_args!("{field}: {name:?} is used twice, {REJECTED}: use unique names"));
        }
    }
}
