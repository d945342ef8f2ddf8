//! The objects that run Jenkins. All are named `jenkins`.

use super::types::{ClusterPipelineSpec, JENKINS};
use crate::{
    addons::common,
    base::objects::{self, StringMap},
    live::cache::Object,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::{
    api::{
        apps::v1::{Deployment, DeploymentSpec, DeploymentStrategy},
        core::v1::{
            ConfigMap, Container, EmptyDirVolumeSource, EnvVar, HTTPGetAction, PersistentVolumeClaim,
            PersistentVolumeClaimSpec, PodSpec, Probe, ResourceRequirements, Secret, Service, ServicePort, ServiceSpec,
            Volume, VolumeMount, VolumeResourceRequirements,
        },
    },
    apimachinery::pkg::util::intstr::IntOrString,
};

pub const HTTP_PORT: i32 = 8080;
const PORTS: [(&str, i32); 2] = [("http", HTTP_PORT), ("agents", 50000)];
const DEFAULT_IMAGE: &str = "jenkins/jenkins:lts";
/// The UID that the default image runs as.
const USER: i64 = 1000;
/// The image copies each file in this directory to Jenkins' home: once, or at every start if the file's name ends in
/// `.override`.
const REFERENCE_DIR: &str = "/usr/share/jenkins/ref";
/// The initial configuration locks everyone out, in case the init script never runs: its security realm delegates
/// logins to the servlet container, which has no users. Jenkins' own realm would let anyone create the first account.
const LOCKED_CONFIG: &str = include_str!("config.xml");
/// Values from the spec reach the script as environment variables, so they can never be executed as code.
const INIT_SCRIPT: &str = include_str!("init.groovy");
/// The pod template's config hash. It is fixed, so a change to the two files above takes effect only in Jenkins' next
/// pod. Changing this value replaces the pod, which loses Jenkins' home unless that is on a PersistentVolumeClaim.
const POD_REVISION: &str = "7856db1ee9251b9ac73edb6ca1b3c50a1f25d6cb";

/// The Secret with the admin's username, and a password made of `random` bytes.
pub fn admin_secret(random: &[u8]) -> Secret {
    let login = objects::map([("username", "admin"), ("password", &BASE64_URL_SAFE_NO_PAD.encode(random))]);
    Secret { metadata: objects::named(JENKINS), string_data: Some(login), ..Secret::default() }
}

/// The ConfigMap with Jenkins' initial configuration and init script.
pub fn configuration() -> ConfigMap {
    objects::config_map(JENKINS, objects::map([("config.xml", LOCKED_CONFIG), ("init.groovy", INIT_SCRIPT)]))
}

/// The Service for the web UI and for Jenkins' build agents.
pub fn service() -> Service {
    let ports = PORTS.map(|(name, port)| ServicePort {
        name: Some(name.to_owned()),
        port,
        target_port: Some(IntOrString::Int(port)),
        ..ServicePort::default()
    });
    let spec = ServiceSpec { selector: Some(labels()), ports: Some(ports.into()), ..ServiceSpec::default() };
    Service { metadata: objects::named(JENKINS), spec: Some(spec), status: None }
}

/// The PersistentVolumeClaim for Jenkins' home directory.
pub fn claim(size: &str) -> PersistentVolumeClaim {
    let requests = Some(objects::quantities([("storage", size)]));
    let spec = PersistentVolumeClaimSpec {
        access_modes: Some(objects::strings(&["ReadWriteOnce"])),
        resources: Some(VolumeResourceRequirements { requests, limits: None }),
        ..PersistentVolumeClaimSpec::default()
    };
    PersistentVolumeClaim { metadata: objects::named(JENKINS), spec: Some(spec), status: None }
}

/// The Deployment. Its `Recreate` strategy keeps two pods from running at once during an update.
pub fn deployment(pipeline: &ClusterPipelineSpec, has_claim: bool) -> Deployment {
    let spec = DeploymentSpec {
        replicas: Some(1),
        strategy: Some(DeploymentStrategy { type_: Some("Recreate".to_owned()), rolling_update: None }),
        selector: objects::selector(labels()),
        template: common::pod_template(labels(), POD_REVISION, pod(pipeline, has_claim)),
        ..DeploymentSpec::default()
    };
    Deployment { metadata: objects::named(JENKINS), spec, status: None }
}

fn labels() -> StringMap {
    objects::map([("app.kubernetes.io/name", JENKINS)])
}

/// Whether an existing Deployment has Jenkins' home on a PersistentVolumeClaim.
pub fn mounts_claim(deployment: &Object) -> bool {
    let json = deployment.json();
    let mut volumes = json["spec"]["template"]["spec"]["volumes"].as_array().into_iter().flatten();
    volumes.any(|volume| volume["name"] == "home" && volume["persistentVolumeClaim"].is_object())
}

fn pod(pipeline: &ClusterPipelineSpec, has_claim: bool) -> PodSpec {
    let home = if has_claim {
        common::claim_volume("home", JENKINS)
    } else {
        Volume { name: "home".to_owned(), empty_dir: Some(EmptyDirVolumeSource::default()), ..Volume::default() }
    };
    PodSpec {
        service_account_name: Some(JENKINS.to_owned()),
        security_context: Some(common::run_as(USER)),
        // Service links would otherwise set JENKINS_PORT and similar environment variables.
        enable_service_links: Some(false),
        volumes: Some(vec![home, Volume { name: "config".to_owned(), ..objects::config_map_volume(JENKINS) }]),
        containers: vec![container(pipeline)],
        ..PodSpec::default()
    }
}

fn container(pipeline: &ClusterPipelineSpec) -> Container {
    // Mount individual files, so that the plugins that an image keeps in the same directory stay visible.
    let reference_file = |key: &str, path: &str| VolumeMount {
        sub_path: Some(key.to_owned()),
        ..common::mount("config", &format!("{REFERENCE_DIR}/{path}"))
    };
    Container {
        name: JENKINS.to_owned(),
        image: Some(pipeline.image.as_deref().unwrap_or(DEFAULT_IMAGE).to_owned()),
        env: Some(environment(pipeline)),
        ports: Some(PORTS.map(|(name, port)| common::port(name, port)).into()),
        resources: Some(ResourceRequirements {
            requests: Some(objects::quantities([("cpu", "250m")])),
            limits: Some(objects::quantities([("memory", "2Gi")])),
            claims: None,
        }),
        security_context: Some(objects::unprivileged()),
        startup_probe: Some(login_page_probe(60)),
        readiness_probe: Some(login_page_probe(3)),
        liveness_probe: Some(login_page_probe(12)),
        volume_mounts: Some(vec![
            common::mount("home", "/var/jenkins_home"),
            reference_file("config.xml", "config.xml"),
            reference_file("init.groovy", "init.groovy.d/rollcall.groovy.override"),
        ]),
        ..Container::default()
    }
}

fn environment(pipeline: &ClusterPipelineSpec) -> Vec<EnvVar> {
    let mut environment = vec![
        objects::env_var("JAVA_OPTS", "-Djenkins.install.runSetupWizard=false -XX:MaxRAMPercentage=60"),
        common::from_secret("ADMIN_USERNAME", JENKINS, "username"),
        common::from_secret("ADMIN_PASSWORD", JENKINS, "password"),
    ];
    if let Some(github) = &pipeline.github {
        let api_url = match github.host.as_str() {
            "github.com" => "https://api.github.com".to_owned(),
            enterprise => format!("https://{enterprise}/api/v3"),
        };
        environment.push(objects::env_var("GITHUB_HOST", &github.host));
        environment.push(objects::env_var("GITHUB_API_URL", &api_url));
        if let Some(secret) = &github.credentials_secret {
            environment.push(common::from_secret("GITHUB_TOKEN", secret, "token"));
        }
    }
    environment
}

fn login_page_probe(failure_threshold: i32) -> Probe {
    let request = HTTPGetAction {
        path: Some("/login".to_owned()),
        port: IntOrString::Int(HTTP_PORT),
        ..HTTPGetAction::default()
    };
    Probe {
        http_get: Some(request),
        timeout_seconds: Some(5),
        failure_threshold: Some(failure_threshold),
        ..Probe::default()
    }
}
