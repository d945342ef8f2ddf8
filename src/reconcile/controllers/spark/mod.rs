//! A Spark history server: a StatefulSet for each role group, behind one Service.

mod properties;

use super::{cluster_role_binding, from_secret, ready_replicas, restricted};
use crate::{
    api::spark::{LEAST_MEMORY, PORT, Resources, RoleGroup, SparkHistoryServer, bytes_of_memory},
    group::keys::CONFIG_HASH,
    names::digest,
    reconcile::{
        object::Kind,
        plan::{Controller, Objects, Observed, Plan, Report, Wanted, Watch, checked},
    },
    settings::ControllerName,
};
use kube::ResourceExt;
use serde_json::{Value, json};

/// Empty. It is where an administrator grants what the pods need, such as an SCC on OpenShift.
const CLUSTER_ROLE: &str = "rollcall-spark-history";
/// The user of the official image.
const UID: u32 = 185;
const CONF_DIR: &str = "/etc/spark/conf";

pub static CONTROLLER: Controller = Controller {
    name: ControllerName::SparkHistory,
    watches: &[
        Watch::Roots(Kind::SPARK, ""),
        Watch::Owned(Kind::SERVICE_ACCOUNT),
        Watch::Owned(Kind::ROLE_BINDING),
        Watch::Owned(Kind::SERVICE),
        Watch::Owned(Kind::CONFIG_MAP),
        Watch::Owned(Kind::STATEFUL_SET),
    ],
    singleton: None,
    plan: |observed| plan(observed).unwrap_or_else(|reason| Plan::of(Objects::Invalid(reason))),
};

fn plan(observed: &Observed<'_>) -> Result<Plan, String> {
    let server: SparkHistoryServer = observed.read()?;
    let (name, spec) = (server.name_any(), &checked(&server)?.spec);
    let all = json!({"app.kubernetes.io/name": "spark-history", "app.kubernetes.io/instance": name});
    let service = |name: &str, selector: &Value, mut spec: Value| {
        json_patch::merge(
            &mut spec,
            &json!({"selector": selector, "ports": [{"name": "http", "port": PORT, "targetPort": "http"}]}),
        );
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
    };
    let mut objects = vec![
        json!({
            "apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name},
            "automountServiceAccountToken": false,
        }),
        cluster_role_binding(
            &name,
            CLUSTER_ROLE,
            json!({"kind": "ServiceAccount", "name": name, "namespace": server.namespace()}),
        ),
        service(&name, &all, json!({"type": spec.service_type})),
    ];

    let mut late = Vec::new();
    for (group_name, group) in &spec.role_groups {
        let (name, mut labels) = (format!("{name}-{group_name}"), all.clone());
        labels["rollcall.dev/role-group"] = group_name.as_str().into();
        let conf = properties::file(spec, group);
        let hash = digest(&[&conf]);
        let template = json!({
            "metadata": {"labels": labels, "annotations": {CONFIG_HASH: hash}},
            "spec": pod(&server, &name, group),
        });

        let live =
            observed.cache.child(observed.root, Kind::STATEFUL_SET, &name).map(|live| live.json()).unwrap_or_default();
        let ready = if live["spec"]["template"]["metadata"]["annotations"][CONFIG_HASH] == hash {
            ready_replicas(&live)
        } else {
            0
        };
        if ready < group.replicas.into() {
            late.push(format!("{name} has {ready} of {} replicas ready", group.replicas));
        }
        objects.extend([
            service(&name, &labels, json!({"clusterIP": "None"})),
            json!({
                "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name},
                "data": {"spark-defaults.conf": conf},
            }),
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": {
                "replicas": group.replicas, "serviceName": name, "selector": {"matchLabels": labels},
                "template": template,
                // In order, a pod that a bad setting keeps from starting would block the update that mends it.
                "podManagementPolicy": "Parallel",
            }}),
        ]);
    }

    let report = match late.is_empty() {
        true => Report::readiness("Ready", format!("serving at Service {name}, port {PORT}")),
        false => Report::readiness("Waiting", late.join("; ")),
    };
    Ok(Plan {
        report: Some(report),
        ..Plan::of(Objects::Exactly(objects.into_iter().map(Wanted::maintained).collect()))
    })
}

fn pod(server: &SparkHistoryServer, name: &str, group: &RoleGroup) -> Value {
    let spec = &server.spec;
    let resources = group.resources.clone().unwrap_or_else(|| Resources {
        limits: [("memory".to_owned(), "1Gi".into())].into(),
        requests: [("cpu".to_owned(), "100m".into())].into(),
    });
    let mut env = vec![
        json!({"name": "SPARK_CONF_DIR", "value": CONF_DIR}),
        json!({"name": "SPARK_DAEMON_MEMORY", "value": format!("{}m", heap(&resources) >> 20)}),
    ];
    if let Some(secret) = spec.log_directory.s3.as_ref().and_then(|s3| s3.credentials_secret.as_ref()) {
        env.extend([
            from_secret("AWS_ACCESS_KEY_ID", secret, "accessKey"),
            from_secret("AWS_SECRET_ACCESS_KEY", secret, "secretKey"),
        ]);
    }
    let mut volumes = vec![json!({"name": "conf", "configMap": {"name": name}})];
    let mut mounts = vec![json!({"name": "conf", "mountPath": CONF_DIR})];
    if let Some(claim) = &spec.log_directory.persistent_volume_claim {
        volumes.push(json!({"name": "logs", "persistentVolumeClaim": {"claimName": claim.claim_name}}));
        mounts.push(json!({"name": "logs", "mountPath": properties::CLAIM_DIR}));
    }

    let (pod_security, container_security) = restricted(UID);
    // The port, and not a page: `sparkConf` may put a login in front of those.
    let listening = |period: u32, failures: u32| {
        json!({
            "tcpSocket": {"port": "http"}, "periodSeconds": period, "failureThreshold": failures,
        })
    };
    json!({
        "serviceAccountName": server.name_any(), "automountServiceAccountToken": false,
        // A Service named spark-local or spark-master would otherwise set variables that Spark reads.
        "enableServiceLinks": false,
        "imagePullSecrets": spec.image_pull_secrets, "securityContext": pod_security, "volumes": volumes,
        "containers": [{
            "name": "history-server", "image": spec.image,
            "command": ["/opt/spark/bin/spark-class", "org.apache.spark.deploy.history.HistoryServer"],
            "env": env, "ports": [{"name": "http", "containerPort": PORT}], "volumeMounts": mounts,
            "resources": resources, "securityContext": container_security,
            "startupProbe": listening(2, 150), "readinessProbe": listening(5, 3), "livenessProbe": listening(10, 6),
        }],
    })
}

/// Leaves a quarter of the memory, and at least 320 MiB, for what the JVM needs outside its heap.
fn heap(resources: &Resources) -> u64 {
    let memory = bytes_of_memory(&resources.limits)
        .or(bytes_of_memory(&resources.requests))
        .unwrap_or(1 << 30)
        .max(LEAST_MEMORY);
    memory - (memory / 4).max(320 << 20)
}
