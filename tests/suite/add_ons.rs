//! SparkHistoryServer and ClusterPipeline, on a real control plane and under their own RBAC.

use crate::support::{jobs::*, *};
use serde_json::{Value, json};

const SPARK: &str = "SparkHistoryServer";
const CLEANER: &str = "spark.history.fs.cleaner.enabled";

fn history(spec: Value) -> Value {
    merged(load("examples/spark-history.yaml").remove(0), json!({"spec": spec}))
}

#[test]
fn role_groups_get_objects_of_their_own_which_go_with_them() {
    let ns = ControlPlane::shared().api.namespace("spark");
    let controller = ns.controller("spark-history");
    ns.create(&history(json!({})));
    ns.wait_state(SPARK, "history", "Waiting");
    let pod = |group: &str| ns.get("StatefulSet", &format!("history-{group}"))["spec"]["template"].take();
    for (group, memory, heap, cleans) in [("readers", "2Gi", "1536m", false), ("cleaner", "1Gi", "704m", true)] {
        let container = &pod(group)["spec"]["containers"][0];
        assert_eq!(
            (text(&container["resources"]["limits"]["memory"]), env(container, "SPARK_DAEMON_MEMORY")),
            (memory, Some(heap))
        );
        let conf = format!(
            "{CLEANER}={cleans}\nspark.history.fs.cleaner.maxAge=30d\n\
             spark.history.fs.logDirectory=file:///var/spark-events/logs\n"
        );
        assert_eq!(ns.file(&format!("history-{group}"), "spark-defaults.conf"), conf);
    }
    for pod in ["history-readers-0", "history-readers-1", "history-cleaner-0"] {
        ns.run_pod(pod, "10.0.0.1");
    }
    ns.wait_state(SPARK, "history", "Ready");
    controller.assert_at_rest(&ns, SPARK, "history");

    let before = pod("cleaner");
    let s3 = json!({
        "bucket": "logs", "prefix": "/a b/", "endpoint": "http://store:9000", "region": "r1", "pathStyle": true,
        "credentialsSecret": "keys",
    });
    ns.patch(
        SPARK,
        "history",
        json!({"spec": {"roleGroups": {"readers": null}, "logDirectory": {"persistentVolumeClaim": null, "s3": s3}}}),
    );
    ns.wait_state(SPARK, "history", "Waiting");
    assert_ne!(pod("cleaner")["metadata"], before["metadata"]);
    assert_has(
        &ns.file("history-cleaner", "spark-defaults.conf"),
        &[
            "spark.hadoop.fs.s3a.endpoint=http://store:9000\nspark.hadoop.fs.s3a.endpoint.region=r1\n\
             spark.hadoop.fs.s3a.path.style.access=true\n",
            "logDirectory=s3a://logs/a b\n",
        ],
    );
    let spec = &pod("cleaner")["spec"];
    assert_eq!(
        spec["containers"][0]["env"][3],
        json!({"name": "AWS_SECRET_ACCESS_KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "secretKey"}}})
    );
    assert_eq!(list(&spec["volumes"]).len(), 1);
    assert!(!ns.allows("rollcall", "get", "secrets", "keys"), "what it cannot read, it cannot leak");
    until_eq(
        || ns.made(),
        [
            "ConfigMap history-cleaner",
            "RoleBinding history",
            "Service history",
            "Service history-cleaner",
            "ServiceAccount history",
            "StatefulSet history-cleaner",
        ],
    );
}

#[test]
fn a_second_cleaner_is_refused_by_whichever_field_it_comes() {
    let validate = |spec: Value| ControlPlane::shared().webhook.validate(&history(spec));
    validate(json!({})).accepts();
    validate(json!({"roleGroups": {"cleaner": {"replicas": 2}}}))
        .rejects(&["roleGroups[cleaner].cleaner", "2 replicas"]);
    validate(json!({"roleGroups": {"other": {"cleaner": true}}})).rejects(&["roleGroups[other].cleaner"]);
    validate(json!({"roleGroups": {"other": {"cleaner": true, "replicas": 0}}})).accepts();
    for key in [CLEANER, "spark.history.fs.driverlog.cleaner.enabled"] {
        validate(json!({"sparkConf": {key: " TRUE"}})).rejects(&[key, "3 replicas"]);
    }
    validate(json!({"sparkConf": {CLEANER: "false"}})).warns(&["nothing is cleaned"]);
}

#[test]
fn a_server_that_could_not_work_is_refused_without_repeating_a_credential() {
    let broken = history(json!({
        "logDirectory": {"s3": {"bucket": "b"}}, "sparkConf": {"spark.hadoop.fs.s3a.bucket.b.secret.key": "hunter2"},
        "roleGroups": {"g".repeat(45): {}, "small": {"resources": {"limits": {"memory": "100Mi", "cpu": "two"}}}},
    }));
    let denial = ControlPlane::shared().webhook.validate(&broken).denial.unwrap();
    assert_has(&denial, &["either s3 or", "credentialsSecret", "shorten it to 52", "512Mi", "limits.cpu"]);
    assert!(!denial.contains("hunter2"));
}

#[test]
fn the_pipeline_switch() {
    const PIPELINE: &str = "ClusterPipeline";
    const ROLLCALL: &str = "system:serviceaccount:rollcall-system:rollcall";
    const KINDS: [&str; 4] = ["Secret", "ConfigMap", "Job", "ServiceAccount"];
    let api = &ControlPlane::shared().api;
    let (cluster, ns) = (api.cluster(), api.within("rollcall-pipeline"));
    cluster.create(&load("manifests/components/pipeline/rbac.yaml")[1]);
    let serve = || serve_with(&api.within("rollcall-system").kubeconfig(&api.url), &["--controllers=pipeline"]);
    let change = |spec: Value| cluster.patch(PIPELINE, "cluster", json!({"spec": spec}));
    let container = || ns.get("Deployment", "jenkins")["spec"]["template"]["spec"]["containers"][0].take();

    let controller = serve();
    cluster.wait_state(PIPELINE, "cluster", "Off");
    assert_has(
        &cluster
            .try_create(&merged(load("examples/pipeline.yaml").remove(0), json!({"metadata": {"name": "other"}})))
            .unwrap_err(),
        &["named cluster"],
    );

    api.namespace("rollcall-pipeline");
    change(load("examples/pipeline.yaml")[0]["spec"].clone());
    cluster.wait_state(PIPELINE, "cluster", "NameTaken");
    assert_eq!(ns.made(), [""; 0]);
    change(json!({"deploy": false}));
    cluster.wait_state(PIPELINE, "cluster", "Off");
    assert_eq!(cluster.get("Namespace", &ns.name)["status"]["phase"], "Active");
    cluster.delete("Namespace", &ns.name);

    change(json!({"deploy": true}));
    assert_eq!(cluster.wait_state(PIPELINE, "cluster", "Waiting")["status"]["githubHost"], "github.com");
    let password = ns.get("Secret", "jenkins")["data"]["password"].take();
    assert!(text(&password).len() >= 40);
    assert_eq!(ns.get("PersistentVolumeClaim", "jenkins")["spec"]["resources"]["requests"]["storage"], "10Gi");
    controller.assert_at_rest(&cluster, PIPELINE, "cluster");
    assert_starts_locked(&ns, &container());
    let jenkins = "system:serviceaccount:rollcall-pipeline:jenkins";
    assert_eq!([&ns, &api.within("default")].map(|ns| ns.allows(jenkins, "create", "pods", "")), [true, false]);
    assert_eq!(
        [&ns, &api.within("default")].map(|ns| ns.allows(ROLLCALL, "deletecollection", "secrets", "")),
        [true, false]
    );
    let elsewhere = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "jenkins"}}).to_string();
    assert_has(
        &api.kubectl(&["--as", ROLLCALL, "apply", "--server-side", "-f", "-"], &elsewhere).stderr,
        &["only in the namespace"],
    );

    change(json!({"image": "example.com/jenkins:2", "github": {"host": "git.example.com"}}));
    until_eq(|| container()["image"].take(), "example.com/jenkins:2");
    assert_eq!(env(&container(), "GITHUB_API_URL"), Some("https://git.example.com/api/v3"));

    let job = json!({"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}});
    let make = |ns: &Namespace, name: &str, value: &str| {
        let metadata = json!({"name": name, "labels": {"rollcall.dev/pipeline-record": value}});
        for kind in KINDS {
            ns.create(&json!({"kind": kind, "metadata": metadata, "spec": job}));
        }
    };
    let present = |ns: &Namespace, name: &str| KINDS.map(|kind| ns.get(kind, name).is_object());
    let outside = api.namespace("pipeline-outside");
    make(&ns, "record", "true");
    make(&ns, "other", "false");
    make(&outside, "record", "true");

    drop(controller);
    change(json!({"github": null}));
    let _controller = serve();
    cluster.wait_for(PIPELINE, "cluster", |pipeline| pipeline["status"]["githubHost"].is_null());
    assert_eq!(
        [present(&ns, "record"), present(&ns, "other"), present(&outside, "record")],
        [[false, false, false, true], [true; 4], [true; 4]]
    );
    assert_eq!((env(&container(), "GITHUB_HOST"), &ns.get("Secret", "jenkins")["data"]["password"]), (None, &password));

    change(json!({"deploy": false}));
    cluster.wait_gone("Namespace", &ns.name);
    change(json!({"deploy": true}));
    assert_ne!(ns.wait("Secret", "jenkins")["data"]["password"], password);
    cluster.delete(PIPELINE, "cluster");
    cluster.wait_gone("Namespace", &ns.name);
    cluster.wait_state(PIPELINE, "cluster", "Off");
}

/// By the files that the image copies to Jenkins' home, since Jenkins itself is not started.
fn assert_starts_locked(ns: &Namespace, container: &Value) {
    let mounted = |path: &str| {
        let path = format!("/usr/share/jenkins/ref/{path}");
        let mount = list(&container["volumeMounts"]).iter().find(|mount| mount["mountPath"] == path).unwrap();
        ns.file("jenkins", text(&mount["subPath"]))
    };
    assert_has(&mounted("config.xml"), &["<useSecurity>true", "<denyAnonymousReadAccess>true", "<disableSignup>true"]);
    let script = mounted("init.groovy.d/rollcall.groovy.override");
    assert_has(&script, &["setAllowAnonymousRead(false)", "getenv('ADMIN_PASSWORD')"]);
    let password = list(&container["env"]).iter().find(|variable| variable["name"] == "ADMIN_PASSWORD").unwrap();
    assert_eq!(password["valueFrom"]["secretKeyRef"], json!({"name": "jenkins", "key": "password"}));
}
