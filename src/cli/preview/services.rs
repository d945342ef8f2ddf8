//! Warns of Services in the input that would leave a job's pods without DNS names, send requests to pods that do not
//! serve them, or break an inference engine.

use super::siblings::{Siblings, containers, items};
use crate::{
    base::{findings::Findings, names},
    kinds,
    model::{
        group::{Framework, Member},
        pod::Pod,
    },
};
use serde::Deserialize;
use serde_json::Value;

const LWS_NAME: &str = "leaderworkerset.sigs.k8s.io/name";
const LWS_INDEX: &str = "leaderworkerset.sigs.k8s.io/worker-index";
const JOB_INDEX: &str = "batch.kubernetes.io/job-completion-index";
const JOB_NAMES: [&str; 2] = ["job-name", "batch.kubernetes.io/job-name"];
/// The label with the kind of a Job's or a JobSet's pod.
const KIND: &str = "rollcall.dev/kind";
/// Each inference engine, the Service name whose service link it mistakes for a setting, and that environment variable.
const ENGINES: [(Framework, &str, &str); 2] =
    [(Framework::Vllm, "vllm", "VLLM_PORT"), (Framework::Sglang, "sglang", "SGLANG_PORT")];

impl Siblings<'_> {
    /// Checks the Services against admitted `pods` that are a sample of one group.
    pub fn check_services(&self, pods: &[Value], findings: &mut Findings) {
        for pod in pods {
            let Ok(view) = Pod::deserialize(pod) else { continue };
            let Some(member) = kinds::member(view.meta(self.namespace)) else { continue };
            if pods.len() > 1 {
                let subdomain = member.group.hosts.subdomain;
                self.check_subdomain(subdomain, pod, findings);
                // Any other Service is created by Rollcall, or by the LeaderWorkerSet or JobSet controller.
                if subdomain != names::job_service(member.group.name) && pod["metadata"]["labels"][KIND] == "Job" {
                    self.check_subdomain_is_served(subdomain, pod, findings);
                }
            }
            self.check_service_links(&member, pod, findings);
            if is_follower(&member, pod) {
                self.check_follower(pod, findings);
            }
        }
        self.check_selectors(pods, findings);
    }

    /// Only a headless Service that selects `pod` gives it a DNS name, and no controller replaces an existing Service.
    pub fn check_subdomain(&self, subdomain: &str, pod: &Value, findings: &mut Findings) {
        let Some(service) = self.input.find("Service", self.namespace, subdomain) else { return };
        let problem = if !is_headless(service) {
            "is not headless, but has the name of the headless Service that gives the pods their DNS names: rename it"
        } else if selects(service, pod) == Some(false) {
            "does not select every pod, and only this Service can give them DNS names: fix its selector, or rename it"
        } else {
            return;
        };
        findings.warn(format_args!("Service {subdomain} {problem}"));
    }

    /// A subdomain's Service may already exist in the cluster. So this warns only if the input has a headless Service
    /// under another name that was evidently meant for the pod.
    fn check_subdomain_is_served(&self, subdomain: &str, pod: &Value, findings: &mut Findings) {
        let intended = self.services().find(|(_, service)| is_headless(service) && selects(service, pod) == Some(true));
        if let (Some((name, _)), None) = (intended, self.input.find("Service", self.namespace, subdomain)) {
            findings.warn(format_args!(
                "spec.subdomain is {subdomain}, but the headless Service is {name}, so no pod's address will resolve: \
                 give both the same name"
            ));
        }
    }

    fn check_service_links(&self, member: &Member<'_>, pod: &Value, findings: &mut Findings) {
        let links = pod["spec"]["enableServiceLinks"] != false;
        for (_, name, variable) in ENGINES.into_iter().filter(|(engine, ..)| links && member.options.uses(*engine)) {
            let is_set = containers(pod).flat_map(|found| items(&found["env"])).any(|own| own["name"] == variable);
            if self.input.find("Service", self.namespace, name).is_some_and(|found| !is_headless(found)) && !is_set {
                findings.warn(format_args!(
                    "Service {name} makes Kubernetes set {variable}, which makes the inference engine fail: set \
                     enableServiceLinks: false, or rename the Service"
                ));
            }
        }
    }

    fn check_follower(&self, pod: &Value, findings: &mut Findings) {
        for (name, service) in self.services().filter(|(_, service)| !is_headless(service)) {
            let is_for_metrics = |port: &Value| port["name"].as_str().is_some_and(|name| name.contains("metrics"));
            if selects(service, pod) == Some(true) && !items(&service["spec"]["ports"]).all(is_for_metrics) {
                let index = if pod["metadata"]["labels"][KIND].is_string() { JOB_INDEX } else { LWS_INDEX };
                findings.warn(format_args!(
                    "Service {name} selects followers, which do not serve requests: select only the head, by the \
                     label {index}"
                ));
            }
        }
    }

    /// Warns of a Service that selects by job name but matches none of the `pods`, unless it names another job in the
    /// input.
    fn check_selectors(&self, pods: &[Value], findings: &mut Findings) {
        let Some(first) = pods.first() else { return };
        let (kind, keys) = match first["metadata"]["labels"][KIND].as_str() {
            Some("Job") => ("Job", JOB_NAMES.as_slice()),
            None => ("LeaderWorkerSet", [LWS_NAME].as_slice()),
            Some(_) => return,
        };
        // The names of the LeaderWorkerSets and Jobs that these kinds create are not known in advance.
        if ["DisaggregatedSet", "JobSet"]
            .into_iter()
            .any(|parent_kind| self.input.all(parent_kind, self.namespace).next().is_some())
        {
            return;
        }
        for (name, service) in self.services().filter(|(name, _)| first["spec"]["subdomain"] != *name) {
            let selector = &service["spec"]["selector"];
            let Some((key, job)) = keys.iter().find_map(|key| Some((key, selector[key].as_str()?))) else { continue };
            let targets_other_job =
                label(first, key) != Some(Some(job)) && self.input.find(kind, self.namespace, job).is_some();
            // The pods that a selector with an index targets may not be in the sample.
            let is_by_index = selector
                .as_object()
                .is_some_and(|keys| keys.keys().any(|key| key.ends_with("index") || key.ends_with("pod-name")));
            let may_select = |pod: &Value| {
                selects(service, pod) != Some(false) || (is_by_index && label(pod, key) == Some(Some(job)))
            };
            if !targets_other_job && !pods.iter().any(may_select) {
                findings.warn(format_args!(
                    "Service {name} selects none of the pods: check its selector, with {key}: {job}"
                ));
            }
        }
    }

    fn services(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.input.all("Service", self.namespace)
    }
}

fn is_headless(service: &Value) -> bool {
    service["spec"]["clusterIP"] == "None"
}

/// Whether the pod runs an inference engine with Rollcall's multi-node flags as a follower, which leaves all requests
/// to the head.
fn is_follower(member: &Member<'_>, pod: &Value) -> bool {
    let arguments = containers(pod).flat_map(|found| items(&found["command"]).chain(items(&found["args"])));
    let mut arguments = arguments.filter_map(Value::as_str);
    let markers = ["--headless", "--dist-init-addr", "symmetric-run", "ROLLCALL_VLLM_ARGS", "ROLLCALL_SGLANG_ARGS"];
    let has_engine = ENGINES.into_iter().any(|(engine, ..)| member.options.uses(engine));
    has_engine
        && member.rank().is_some_and(|rank| rank > 0)
        && arguments.any(|argument| markers.iter().any(|marker| argument.contains(marker)))
}

/// Whether `service` selects `pod`. `None` if that depends on a label whose value is not known, or the Service has no
/// selector.
fn selects(service: &Value, pod: &Value) -> Option<bool> {
    let selector = service["spec"]["selector"].as_object().filter(|selector| !selector.is_empty())?;
    let matches: Vec<Option<bool>> =
        selector.iter().map(|(key, value)| Some(label(pod, key)? == value.as_str())).collect();
    if matches.contains(&Some(false)) { Some(false) } else { matches.into_iter().try_fold(true, |_, found| found) }
}

/// The label's value on the running pod, if it is known. Preview's pods lack most of the labels that controllers add.
fn label<'p>(pod: &'p Value, key: &str) -> Option<Option<&'p str>> {
    let labels = &pod["metadata"]["labels"];
    let domain = key.split_once('/').map_or("", |(domain, _)| domain);
    match labels[key].as_str() {
        None if JOB_NAMES.contains(&key) && labels[KIND].is_string() => {
            Some(Some(names::split_ordinal(pod["spec"]["hostname"].as_str()?)?.0))
        }
        None if [
            "batch.kubernetes.io",
            "apps.kubernetes.io",
            "statefulset.kubernetes.io",
            "jobset.sigs.k8s.io",
            "disaggregatedset.x-k8s.io",
        ]
        .contains(&domain) =>
        {
            None
        }
        value => Some(value),
    }
}
