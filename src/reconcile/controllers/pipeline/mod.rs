//! The cluster's Jenkins, in a namespace of its own.

use super::{cluster_role_binding, from_secret, ready_replicas, restricted};
use crate::{
    api::pipeline::{ClusterPipeline, ClusterPipelineSpec, JENKINS, NAME, NAMESPACE},
    group::keys::CONFIG_HASH,
    names::digest,
    reconcile::{
        object::{Key, Kind},
        plan::{Controller, Objects, Observed, Plan, Policy, Purge, Report, Wanted, Watch, checked},
    },
    settings::ControllerName,
};
use serde_json::{Value, json};

const DEFAULT_IMAGE: &str = "jenkins/jenkins:lts";
/// The user of that image.
const UID: u32 = 1000;
/// The image copies what is in this folder to Jenkins' home: once, or at each start if its name ends in `.override`.
const REFERENCE: &str = "/usr/share/jenkins/ref";
/// The first configuration admits nobody. Jenkins carries on when a script fails, and must then stay locked.
const LOCKED: &str = include_str!("config.xml");
/// What users write reaches the script through the environment, so it never becomes code.
const SCRIPT: &str = include_str!("init.groovy");

const AGENTS_ROLE: &str = "rollcall-pipeline-agents";
/// Rollcall binds this to itself in the namespace, and so needs no right to delete Secrets anywhere else.
const RECORDS_ROLE: &str = "rollcall-pipeline-records";
const RECORDS: Purge = Purge {
    kinds: &[Kind::SECRET, Kind::CONFIG_MAP, Kind::JOB],
    namespace: NAMESPACE,
    selector: "rollcall.dev/pipeline-record=true,!rollcall.dev/controller",
};

pub static CONTROLLER: Controller = Controller {
    name: ControllerName::Pipeline,
    watches: &[
        Watch::Roots(Kind::PIPELINE, ""),
        Watch::OwnedAt(Kind::NAMESPACE, "", NAMESPACE),
        Watch::OwnedAt(Kind::ROLE_BINDING, NAMESPACE, RECORDS_ROLE),
        Watch::OwnedAt(Kind::ROLE_BINDING, NAMESPACE, JENKINS),
        Watch::OwnedAt(Kind::SECRET, NAMESPACE, JENKINS),
        Watch::OwnedAt(Kind::CONFIG_MAP, NAMESPACE, JENKINS),
        Watch::OwnedAt(Kind::SERVICE, NAMESPACE, JENKINS),
        Watch::OwnedAt(Kind::SERVICE_ACCOUNT, NAMESPACE, JENKINS),
        Watch::OwnedAt(Kind::CLAIM, NAMESPACE, JENKINS),
        Watch::OwnedAt(Kind::DEPLOYMENT, NAMESPACE, JENKINS),
    ],
    singleton: Some(NAME),
    plan: |observed| plan(observed).unwrap_or_else(|reason| Plan::of(Objects::Invalid(reason))),
};

fn plan(observed: &Observed<'_>) -> Result<Plan, String> {
    let pipeline: ClusterPipeline = observed.read()?;
    let spec = &checked(&pipeline)?.spec;
    let find = |kind: Kind, namespace: &str, name: &str| observed.cache.get(&Key::new(kind, namespace, name));
    let report = |state: &'static str, message: String| {
        let host = spec.github.as_ref().filter(|_| spec.deploy).map(|github| &github.host);
        Some(Report { fields: json!({"githubHost": host}), ..Report::readiness(state, message) })
    };
    if !spec.deploy {
        let report = match find(Kind::NAMESPACE, "", NAMESPACE) {
            Some(_) => report("Removing", format!("waiting for the namespace {NAMESPACE} to be deleted")),
            None => report("Off", "set spec.deploy to start Jenkins".to_owned()),
        };
        return Ok(Plan { report, ..Plan::default() });
    }

    let object = |kind: Kind, mut json: Value| {
        json_patch::merge(
            &mut json,
            &json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": JENKINS}}),
        );
        Wanted::maintained(json)
    };
    let labels = json!({"app.kubernetes.io/name": JENKINS});
    let ports =
        [("http", 8080), ("agents", 50000)].map(|(name, port)| json!({"name": name, "port": port, "targetPort": port}));
    let rollcall = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "User", "name": observed.user});
    let mut objects = vec![
        Wanted {
            policy: Policy::OnceWithPassword("password"),
            ..object(Kind::SECRET, json!({"stringData": {"username": "admin"}}))
        },
        object(Kind::CONFIG_MAP, json!({"data": {"config.xml": LOCKED, "init.groovy": SCRIPT}})),
        object(Kind::SERVICE, json!({"spec": {"selector": labels, "ports": ports}})),
        object(Kind::SERVICE_ACCOUNT, json!({})),
        Wanted::maintained(cluster_role_binding(
            JENKINS,
            AGENTS_ROLE,
            json!({"kind": "ServiceAccount", "name": JENKINS, "namespace": NAMESPACE}),
        )),
        Wanted::maintained(cluster_role_binding(RECORDS_ROLE, RECORDS_ROLE, rollcall)),
        match &spec.storage {
            Some(size) => object(
                Kind::CLAIM,
                json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}}),
            ),
            // Only switching off may cost the data.
            None => Wanted::kept(Kind::CLAIM, JENKINS),
        },
        object(
            Kind::DEPLOYMENT,
            json!({"spec": {
                "replicas": 1, "strategy": {"type": "Recreate"}, "selector": {"matchLabels": labels},
                "template": {"metadata": {"labels": labels, "annotations": {CONFIG_HASH: digest(&[LOCKED, SCRIPT])}},
                    "spec": pod(spec)},
            }}),
        ),
    ];
    objects.iter_mut().for_each(|wanted| wanted.json["metadata"]["namespace"] = NAMESPACE.into());
    // Jenkins may create pods here, and a privileged one would reach beyond the namespace.
    let baseline = json!({"pod-security.kubernetes.io/enforce": "baseline"});
    objects.insert(
        0,
        Wanted::maintained(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": baseline}}),
        ),
    );

    let report = match find(Kind::DEPLOYMENT, NAMESPACE, JENKINS).map(|deployment| ready_replicas(&deployment.json())) {
        Some(1..) => report("Ready", format!("serving at Service {NAMESPACE}/{JENKINS}, port 8080")),
        _ => report("Waiting", format!("waiting for Deployment {NAMESPACE}/{JENKINS} to be ready")),
    };
    let github_is_gone =
        spec.github.is_none() && pipeline.status.as_ref().is_some_and(|status| status.github_host.is_some());
    Ok(Plan { report, purge: github_is_gone.then_some(RECORDS), ..Plan::of(Objects::Exactly(objects)) })
}

fn pod(spec: &ClusterPipelineSpec) -> Value {
    let mut env = vec![
        json!({"name": "JAVA_OPTS", "value": "-Djenkins.install.runSetupWizard=false -XX:MaxRAMPercentage=60"}),
        from_secret("ADMIN_USERNAME", JENKINS, "username"),
        from_secret("ADMIN_PASSWORD", JENKINS, "password"),
    ];
    if let Some(github) = &spec.github {
        let api = if github.host == "github.com" {
            "https://api.github.com".to_owned()
        } else {
            format!("https://{}/api/v3", github.host)
        };
        env.extend([
            json!({"name": "GITHUB_HOST", "value": github.host}),
            json!({"name": "GITHUB_API_URL", "value": api}),
        ]);
        env.extend(github.credentials_secret.iter().map(|secret| from_secret("GITHUB_TOKEN", secret, "token")));
    }
    let home = match spec.storage {
        Some(_) => json!({"name": "home", "persistentVolumeClaim": {"claimName": JENKINS}}),
        None => json!({"name": "home", "emptyDir": {}}),
    };
    let (pod_security, container_security) = restricted(UID);
    let login = |failures: u32| {
        json!({
            "httpGet": {"path": "/login", "port": 8080}, "timeoutSeconds": 5, "failureThreshold": failures,
        })
    };
    json!({
        "serviceAccountName": JENKINS, "securityContext": pod_security,
        // The Service's name would otherwise set JENKINS_PORT and its like.
        "enableServiceLinks": false,
        "volumes": [home, {"name": "config", "configMap": {"name": JENKINS}}],
        "containers": [{
            "name": JENKINS, "image": spec.image.as_deref().unwrap_or(DEFAULT_IMAGE), "env": env,
            "ports": [{"name": "http", "containerPort": 8080}, {"name": "agents", "containerPort": 50000}],
            "resources": {"requests": {"cpu": "250m"}, "limits": {"memory": "2Gi"}},
            "securityContext": container_security,
            "startupProbe": login(60), "readinessProbe": login(3), "livenessProbe": login(12),
            // Single files, so as not to hide the plugins that an image keeps in the same folder.
            "volumeMounts": [
                {"name": "home", "mountPath": "/var/jenkins_home"},
                {"name": "config", "subPath": "config.xml", "mountPath": format!("{REFERENCE}/config.xml")},
                {"name": "config", "subPath": "init.groovy",
                    "mountPath": format!("{REFERENCE}/init.groovy.d/rollcall.groovy.override")},
            ],
        }],
    })
}
