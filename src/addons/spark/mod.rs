//! A Spark history server: a StatefulSet for each role group, behind one Service.

mod pod;
mod properties;
pub mod types;

use super::common;
use crate::{
    base::{
        names::digest,
        objects::{self, RoleKind, StringMap},
        settings::ControllerName,
    },
    controllers::plan::{Controller, NoPlan, Objects, Observed, Plan, Planner, StatusUpdate, Wanted, Watch},
    live::cache::{Kind, StatefulSetView},
    model::{
        custom_resource::{API_VERSION, State},
        group::keys::CONFIG_HASH,
    },
};
use k8s_openapi::{
    api::{
        apps::v1::{StatefulSet, StatefulSetSpec},
        core::v1::{Service, ServiceAccount, ServicePort, ServiceSpec},
        networking::v1::{NetworkPolicy, NetworkPolicyIngressRule, NetworkPolicyPeer, NetworkPolicySpec},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use types::{PORT, RoleGroup, SparkHistoryServer};

const KIND: Kind = Kind { name: "SparkHistoryServer", api_version: API_VERSION };
/// A ClusterRole with no rules, to which an administrator adds what the pods need, such as an SCC on OpenShift.
const CLUSTER_ROLE: &str = "rollcall-spark-history";
/// The script that Spark sources before it starts. It is not part of the config hash, so a new version restarts no pod.
const SPARK_ENV: &str = include_str!("spark-env.sh");

pub static CONTROLLER: Controller = Controller {
    name: ControllerName::SparkHistory,
    watches,
    writes_status: true,
    is_rbac_name: |_, _| false,
    plan: Planner::Each(plan),
};

fn watches() -> Vec<Watch> {
    let owned = [
        Kind::NETWORK_POLICY,
        Kind::SERVICE_ACCOUNT,
        Kind::ROLE_BINDING,
        Kind::SERVICE,
        Kind::CONFIG_MAP,
        Kind::STATEFUL_SET,
    ];
    [Watch::Roots(KIND, "")].into_iter().chain(owned.map(Watch::Owned)).collect()
}

fn plan(observed: &Observed<'_>) -> Result<Plan, NoPlan> {
    let server: SparkHistoryServer = observed.read()?;
    observed.check(&server)?;

    // The NetworkPolicy comes first, so that no pod starts without it.
    let mut objects = Vec::from_iter(server.spec.has_network_policy().then(|| network_policy(&server)));
    objects.extend(shared_objects(&server));
    let mut not_ready = Vec::new();
    for (name, spec) in &server.spec.role_groups {
        let group = Replicas::new(&server, name, spec);
        let ready = group.ready(observed);
        if ready < spec.replicas {
            not_ready.push(format!("{} has {ready} of {} replicas ready", group.name, spec.replicas));
        }
        objects.extend(group.objects());
    }

    let report = if not_ready.is_empty() {
        StatusUpdate::readiness(State::Ready, format!("serving at Service {}, port {PORT}", server.name_any()))
    } else {
        StatusUpdate::readiness(State::Waiting, not_ready.join("; "))
    };
    Ok(Plan { report: Some(report), ..Plan::of(Objects::Exactly(objects)) })
}

/// The labels of all the server's pods.
fn labels(server: &SparkHistoryServer) -> StringMap {
    objects::map([("app.kubernetes.io/name", "spark-history"), ("app.kubernetes.io/instance", &server.name_any())])
}

/// Admits only the pods of the server's own namespace and of `allowedNamespaces`. The policy's name has a suffix, because
/// a user's own policy is likely to be named after the server.
fn network_policy(server: &SparkHistoryServer) -> Wanted {
    let peer = |namespace: &String| NetworkPolicyPeer {
        namespace_selector: Some(objects::selector(objects::map([("kubernetes.io/metadata.name", namespace)]))),
        ..NetworkPolicyPeer::default()
    };
    let peers = server.namespace().iter().chain(&server.spec.allowed_namespaces).map(peer).collect();
    let spec = NetworkPolicySpec {
        pod_selector: Some(objects::selector(labels(server))),
        policy_types: Some(objects::strings(&["Ingress"])),
        ingress: Some(vec![NetworkPolicyIngressRule { from: Some(peers), ports: None }]),
        egress: None,
    };
    Wanted::new(NetworkPolicy {
        metadata: objects::named(&format!("{}-rollcall", server.name_any())),
        spec: Some(spec),
    })
}

/// The objects that all role groups share: a ServiceAccount, its RoleBinding and the Service in front of them.
fn shared_objects(server: &SparkHistoryServer) -> Vec<Wanted> {
    let name = server.name_any();
    let account = ServiceAccount {
        metadata: objects::named(&name),
        automount_service_account_token: Some(false),
        ..ServiceAccount::default()
    };
    let subject = objects::account_subject(&server.namespace().unwrap_or_default(), &name);
    let front = ServiceSpec { type_: Some(format!("{:?}", server.spec.service_type)), ..service_spec(labels(server)) };
    vec![
        Wanted::new(account),
        Wanted::new(objects::role_binding(&name, RoleKind::ClusterRole, CLUSTER_ROLE, subject)),
        Wanted::new(Service { metadata: objects::named(&name), spec: Some(front), status: None }),
    ]
}

fn service_spec(selector: StringMap) -> ServiceSpec {
    let http = ServicePort {
        name: Some(pod::PORT_NAME.to_owned()),
        port: PORT.into(),
        target_port: Some(IntOrString::String(pod::PORT_NAME.to_owned())),
        ..ServicePort::default()
    };
    ServiceSpec { selector: Some(selector), ports: Some(vec![http]), ..ServiceSpec::default() }
}

/// The replicas of one role group.
struct Replicas<'a> {
    server: &'a SparkHistoryServer,
    spec: &'a RoleGroup,
    /// The name of the role group's Service, ConfigMap and StatefulSet.
    name: String,
    labels: StringMap,
    /// The contents of the role group's `spark-defaults.conf`.
    properties: String,
}

impl<'a> Replicas<'a> {
    fn new(server: &'a SparkHistoryServer, role_group: &str, spec: &'a RoleGroup) -> Self {
        let mut labels = labels(server);
        labels.insert("rollcall.dev/role-group".to_owned(), role_group.to_owned());
        let name = format!("{}-{role_group}", server.name_any());
        Self { server, spec, name, labels, properties: properties::file(&server.spec, spec) }
    }

    fn config_hash(&self) -> String {
        digest(&[&self.properties])
    }

    /// How many replicas are ready and use the current properties.
    fn ready(&self, observed: &Observed<'_>) -> i32 {
        let Some(live) = observed.cache.child(observed.root, Kind::STATEFUL_SET, &self.name) else { return 0 };
        let view: StatefulSetView<'_> = live.view().unwrap_or_default();
        let is_current = view.spec.template.annotations().get(CONFIG_HASH) == Some(&self.config_hash());
        if is_current { common::ready_replicas(live) } else { 0 }
    }

    fn objects(&self) -> [Wanted; 3] {
        let headless = ServiceSpec { cluster_ip: Some("None".to_owned()), ..service_spec(self.labels.clone()) };
        let pod = pod::spec(self.server, self.spec, &self.name);
        let replicas = StatefulSetSpec {
            replicas: Some(self.spec.replicas),
            service_name: Some(self.name.clone()),
            selector: objects::selector(self.labels.clone()),
            template: common::pod_template(self.labels.clone(), &self.config_hash(), pod),
            // With `OrderedReady`, a pod that cannot start because of a bad setting would block the update that fixes
            // it.
            pod_management_policy: Some("Parallel".to_owned()),
            ..StatefulSetSpec::default()
        };
        let files = objects::map([("spark-defaults.conf", self.properties.as_str()), ("spark-env.sh", SPARK_ENV)]);
        [
            Wanted::new(Service { metadata: objects::named(&self.name), spec: Some(headless), status: None }),
            Wanted::new(objects::config_map(&self.name, files)),
            Wanted::new(StatefulSet { metadata: objects::named(&self.name), spec: replicas, status: None }),
        ]
    }
}
