//! SparkHistoryServer and ClusterPipeline, on a real control plane and under their own RBAC.

use crate::support::{jobs::*, *};
use serde_json::{Value, json};

const SPARK: &str = "SparkHistoryServer";
const PIPELINE: &str = "ClusterPipeline";
const CLEANER: &str = "spark.history.fs.cleaner.enabled";

/// The example history server, with `spec` merged into its own.
fn history(spec: Value) -> Value {
    merged(load("examples/spark-history.yaml").remove(0), json!({"spec": spec}))
}

#[test]
fn each_role_group_gets_its_own_objects_which_are_deleted_with_it() {
    let ns = ControlPlane::shared().api.namespace("spark");
    let controller = ns.controller("spark-history");
    ns.create(&history(json!({})));
    ns.wait_state(SPARK, "history", "Waiting");
    let template_of = |group: &str| ns.get("StatefulSet", &format!("history-{group}"))["spec"]["template"].take();
    for (group, memory, heap, cleans) in [("readers", "2Gi", "1536m", false), ("cleaner", "1Gi", "704m", true)] {
        let container = &template_of(group)["spec"]["containers"][0];
        assert_eq!(container["resources"]["limits"]["memory"], memory);
        assert_eq!(env(container, "SPARK_DAEMON_MEMORY"), Some(heap));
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
    controller.assert_no_more_writes(&ns, SPARK, "history");

    // Remove one role group, and move the logs to S3.
    let before = template_of("cleaner");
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
    assert_ne!(template_of("cleaner")["metadata"], before["metadata"]);
    assert_has(
        &ns.file("history-cleaner", "spark-defaults.conf"),
        &[
            "spark.hadoop.fs.s3a.endpoint=http://store:9000\nspark.hadoop.fs.s3a.endpoint.region=r1\n\
             spark.hadoop.fs.s3a.path.style.access=true\n",
            "logDirectory=s3a://logs/a b\n",
        ],
    );
    let spec = &template_of("cleaner")["spec"];
    assert_eq!(
        spec["containers"][0]["env"][3],
        json!({"name": "AWS_SECRET_ACCESS_KEY", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "secretKey"}}})
    );
    assert_eq!(list(&spec["volumes"]).len(), 1);
    assert!(
        !ns.allows("rollcall", "get", "secrets", "keys"),
        "the controller must not be able to read the credentials"
    );
    until_eq(
        || ns.managed_objects(),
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
fn a_second_cleaner_is_denied_whichever_field_enables_it() {
    let validate = |spec: Value| ControlPlane::shared().webhook.validate(&history(spec));
    validate(json!({})).accepts();
    validate(json!({"roleGroups": {"cleaner": {"replicas": 2}}}))
        .rejects(&["roleGroups[cleaner].cleaner", "2 replicas"]);
    validate(json!({"roleGroups": {"other": {"cleaner": true}}})).rejects(&["roleGroups[other].cleaner"]);
    validate(json!({"roleGroups": {"other": {"cleaner": true, "replicas": 0}}})).accepts();
    for key in [CLEANER, "spark.history.fs.driverlog.cleaner.enabled"] {
        validate(json!({"sparkConf": {key: " TRUE"}})).rejects(&[key, "3 replicas"]);
    }
    let compaction = "spark.history.fs.eventLog.rolling.maxFilesToRetain";
    validate(json!({"sparkConf": {compaction: "2"}})).rejects(&[compaction, "3 replicas"]);
    validate(json!({"sparkConf": {compaction: "2"}, "roleGroups": {"readers": null}})).accepts();
    // This value is Spark's default, which disables compaction.
    validate(json!({"sparkConf": {compaction: i32::MAX.to_string()}})).accepts();
    validate(json!({"sparkConf": {CLEANER: "false"}})).warns(&["nothing is cleaned"]);
}

#[test]
fn an_invalid_server_is_denied_without_quoting_a_credential() {
    let broken = history(json!({
        "logDirectory": {"s3": {"bucket": "b"}}, "sparkConf": {"spark.hadoop.fs.s3a.bucket.b.secret.key": "hunter2"},
        "roleGroups": {"g".repeat(45): {}, "small": {"resources": {"limits": {"memory": "100Mi", "cpu": "two"}}}},
    }));
    let denial = ControlPlane::shared().webhook.validate(&broken).denial.unwrap();
    assert_has(&denial, &["either s3 or", "credentialsSecret", "shorten it to 52", "512Mi", "limits.cpu"]);
    assert!(!denial.contains("hunter2"));
}

#[test]
fn a_server_admits_only_its_own_namespace_and_those_that_it_lists() {
    let ns = ControlPlane::shared().api.namespace("spark-policy");
    let controller = ns.controller("spark-history");
    ns.create(&history(json!({"roleGroups": {"readers": null}})));
    let change = |spec: Value| ns.patch(SPARK, "history", json!({"spec": spec}));
    let policy = || ns.get("NetworkPolicy", "history-rollcall")["spec"].take();
    let admitting = |namespaces: &[&str]| {
        let peer = |name: &&str| json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
        json!([{"from": Value::from_iter(namespaces.iter().map(peer))}])
    };
    let labels = ns.wait("Pod", "history-cleaner-0")["metadata"]["labels"].take();
    assert_eq!(merged(labels.clone(), policy()["podSelector"]["matchLabels"].take()), labels);
    assert_eq!(policy()["ingress"], admitting(&["spark-policy"]));
    controller.assert_no_more_writes(&ns, SPARK, "history");

    change(json!({"allowedNamespaces": ["ingress"]}));
    until_eq(|| policy()["ingress"].take(), admitting(&["spark-policy", "ingress"]));
    change(json!({"networkPolicy": false}));
    ns.wait_gone("NetworkPolicy", "history-rollcall");
    change(json!({"networkPolicy": null}));
    ns.wait("NetworkPolicy", "history-rollcall");
    change(json!({"serviceType": "NodePort", "allowAnonymous": true}));
    ns.wait_gone("NetworkPolicy", "history-rollcall");
    assert_eq!(ns.get("StatefulSet", "history-cleaner")["metadata"]["generation"], 1);
}

#[test]
fn a_new_server_is_exposed_only_with_a_login_or_consent() {
    let validate = |spec: Value| ControlPlane::shared().webhook.validate(&history(spec));
    for kind in ["NodePort", "LoadBalancer"] {
        let with_filters = |filters: &str| json!({"serviceType": kind, "sparkConf": {"spark.ui.filters": filters}});
        validate(json!({"serviceType": kind})).rejects(&["spec.serviceType", "spark.ui.filters", "allowAnonymous"]);
        validate(with_filters(" , ")).rejects(&["allowAnonymous"]);
        validate(with_filters("org.apache.spark.ui.JWSFilter")).accepts();
        validate(json!({"serviceType": kind, "allowAnonymous": true})).accepts();
    }
    let key = "spark.org.apache.spark.ui.JWSFilter.param.secretKey";
    validate(json!({"sparkConf": {key: "hunter2"}})).warns(&[key, "sparkConfSecret"]);
    validate(json!({"sparkConfSecret": "Not a name"})).rejects(&["spec.sparkConfSecret"]);
    validate(json!({"allowedNamespaces": ["*"]})).rejects(&["allowedNamespaces[0]", "networkPolicy: false"]);
}

/// This test uses its own control plane, because it removes the validating webhooks.
#[test]
fn a_server_and_a_jenkins_from_before_the_safe_defaults_keep_running() {
    const VALIDATORS: &str = "ValidatingWebhookConfiguration";
    let plane = ControlPlane::start();
    let (api, cluster) = (&plane.api, plane.api.cluster());
    let ns = api.namespace("exposed");
    let validators = cluster.get(VALIDATORS, "00-rollcall")["webhooks"].take();
    let exposed = history(json!({"serviceType": "NodePort"}));
    cluster.patch(VALIDATORS, "00-rollcall", json!({"webhooks": []}));
    eventually("the removal of the validating webhooks", || ns.try_create(&exposed));
    cluster.patch(VALIDATORS, "00-rollcall", json!({"webhooks": validators}));
    let widened = || ns.try_patch(SPARK, "history?dryRun=All", json!({"spec": {"serviceType": "LoadBalancer"}}));
    until_eq(|| widened().is_err(), true);
    ns.patch(SPARK, "history", json!({"spec": {"image": "example.com/spark:2"}}));
    let _spark = ns.controller("spark-history");
    ns.wait_state(SPARK, "history", "Waiting");
    assert_eq!(ns.get("Service", "history")["spec"]["type"], "NodePort");

    let ns = api.within(PIPELINE_NAMESPACE);
    api.authorize_everywhere("pipeline");
    let _pipeline = pipeline_controller(api);
    cluster.wait_state(PIPELINE, "cluster", "Off");
    let home_after = |spec: Value| {
        change_pipeline(api, spec);
        cluster.wait_state(PIPELINE, "cluster", "Waiting");
        ns.get("Deployment", "jenkins")["spec"]["template"]["spec"]["volumes"][0].take()
    };
    // With `none`, the Deployment is the one that earlier releases made for a pipeline with no `storage`.
    let empty = json!({"name": "home", "emptyDir": {}});
    assert_eq!(home_after(json!({"deploy": true, "storage": "none"})), empty);
    assert_eq!(home_after(json!({"storage": null})), empty);
    assert_eq!(ns.get("PersistentVolumeClaim", "jenkins"), Value::Null);

    let claimed = json!({"name": "home", "persistentVolumeClaim": {"claimName": "jenkins"}});
    assert_eq!(home_after(json!({"storage": "1Gi"})), claimed);
    assert_eq!(home_after(json!({"storage": null})), claimed);
    assert_eq!(claim_size(&ns), "1Gi");
}

#[test]
fn a_change_of_storage_that_can_empty_the_jenkins_home_gets_a_warning() {
    let change = |old: Value, new: Value| {
        let pipeline =
            |storage| merged(load("examples/pipeline.yaml").remove(0), json!({"spec": {"storage": storage}}));
        ControlPlane::shared().webhook.validate_update(&pipeline(old), &pipeline(new))
    };
    change(json!(null), json!("5Gi")).warns(&["empties its home", "below 10Gi"]);
    change(json!("5Gi"), json!("none")).warns(&["starts empty"]);
    change(json!("5Gi"), json!("1Gi")).rejects(&["cannot shrink"]);
    change(json!("5Gi"), json!("6Gi")).accepts();
    change(json!("5Gi"), json!(null)).accepts();
}

fn claim_size(ns: &Namespace) -> Value {
    ns.wait("PersistentVolumeClaim", "jenkins")["spec"]["resources"]["requests"]["storage"].take()
}

/// A cluster has only one ClusterPipeline, so a single test covers its whole lifecycle.
#[test]
fn the_pipeline_lifecycle() {
    let api = &ControlPlane::shared().api;
    let cluster = api.cluster();
    let ns = api.within(PIPELINE_NAMESPACE);
    api.authorize_everywhere("pipeline");

    let controller = pipeline_controller(api);
    cluster.wait_state(PIPELINE, "cluster", "Off");
    let second = merged(load("examples/pipeline.yaml").remove(0), json!({"metadata": {"name": "other"}}));
    assert_has(&cluster.try_create(&second).unwrap_err(), &["named cluster"]);
    an_unowned_namespace_is_neither_used_nor_deleted(api);

    change_pipeline(api, json!({"deploy": true}));
    assert_eq!(cluster.wait_state(PIPELINE, "cluster", "Waiting")["status"]["githubHost"], "github.com");
    let password = ns.get("Secret", "jenkins")["data"]["password"].take();
    assert!(text(&password).len() >= 40);
    assert_eq!(claim_size(&ns), "10Gi");
    controller.assert_no_more_writes(&cluster, PIPELINE, "cluster");
    assert_starts_locked(&ns, &jenkins_container(&ns));
    assert_permissions_are_limited_to_the_namespace(&ns);

    change_pipeline(api, json!({"image": "example.com/jenkins:2", "github": {"host": "git.example.com"}}));
    until_eq(|| jenkins_container(&ns)["image"].take(), "example.com/jenkins:2");
    assert_eq!(env(&jenkins_container(&ns), "GITHUB_API_URL"), Some("https://git.example.com/api/v3"));

    let _controller = removing_github_during_downtime_deletes_only_the_records(&ns, controller);
    assert_eq!(env(&jenkins_container(&ns), "GITHUB_HOST"), None);
    assert_eq!(ns.get("Secret", "jenkins")["data"]["password"], password);

    // Setting `deploy: false`, or deleting the ClusterPipeline, deletes everything.
    change_pipeline(api, json!({"deploy": false}));
    cluster.wait_gone("Namespace", &ns.name);
    change_pipeline(api, json!({"deploy": true, "storage": null}));
    assert_ne!(ns.wait("Secret", "jenkins")["data"]["password"], password);
    // A new Jenkins gets a claim without asking for one.
    assert_eq!(claim_size(&ns), "10Gi");
    let home = ns.wait("Deployment", "jenkins")["spec"]["template"]["spec"]["volumes"][0].take();
    assert_eq!(home["persistentVolumeClaim"]["claimName"], "jenkins");
    cluster.delete(PIPELINE, "cluster");
    cluster.wait_gone("Namespace", &ns.name);
    cluster.wait_state(PIPELINE, "cluster", "Off");
}

/// This test uses its own control plane, because it removes the validating webhooks.
#[test]
fn a_pipeline_that_was_stored_with_an_invalid_spec_can_be_turned_off() {
    const VALIDATORS: &str = "ValidatingWebhookConfiguration";
    let plane = ControlPlane::start();
    let cluster = plane.api.cluster();
    plane.api.authorize_everywhere("pipeline");
    let _controller = pipeline_controller(&plane.api);
    cluster.wait_state(PIPELINE, "cluster", "Off");
    change_pipeline(&plane.api, json!({"deploy": true}));
    cluster.wait_state(PIPELINE, "cluster", "Waiting");

    let validators = cluster.get(VALIDATORS, "00-rollcall")["webhooks"].take();
    let set_storage =
        |name: &str, storage: &str| cluster.try_patch(PIPELINE, name, json!({"spec": {"storage": storage}}));
    cluster.patch(VALIDATORS, "00-rollcall", json!({"webhooks": []}));
    eventually("the removal of the validating webhooks", || set_storage("cluster", "lots"));
    cluster.wait_state(PIPELINE, "cluster", "Invalid");
    cluster.patch(VALIDATORS, "00-rollcall", json!({"webhooks": validators}));
    until_eq(|| set_storage("cluster?dryRun=All", "more").is_err(), true);

    change_pipeline(&plane.api, json!({"deploy": false}));
    cluster.wait_gone("Namespace", PIPELINE_NAMESPACE);
    cluster.wait_state(PIPELINE, "cluster", "Off");
}

fn pipeline_controller(api: &Api) -> Rollcall {
    serve_with(&api.within("rollcall-system").kubeconfig(&api.url), &["--controllers=pipeline"])
}

fn change_pipeline(api: &Api, spec: Value) {
    api.cluster().patch(PIPELINE, "cluster", json!({"spec": spec}));
}

fn jenkins_container(ns: &Namespace) -> Value {
    ns.get("Deployment", "jenkins")["spec"]["template"]["spec"]["containers"][0].take()
}

/// Leaves the pipeline with the example's spec, switched off.
fn an_unowned_namespace_is_neither_used_nor_deleted(api: &Api) {
    let cluster = api.cluster();
    let ns = api.namespace(PIPELINE_NAMESPACE);
    change_pipeline(api, load("examples/pipeline.yaml")[0]["spec"].clone());
    cluster.wait_state(PIPELINE, "cluster", "NameTaken");
    assert_eq!(ns.managed_objects(), [""; 0]);
    change_pipeline(api, json!({"deploy": false}));
    cluster.wait_state(PIPELINE, "cluster", "Off");
    assert_eq!(cluster.get("Namespace", &ns.name)["status"]["phase"], "Active");
    cluster.delete("Namespace", &ns.name);
}

/// Asserts that neither Jenkins nor Rollcall can use the pipeline's permissions in another namespace.
fn assert_permissions_are_limited_to_the_namespace(ns: &Namespace) {
    let elsewhere = ns.api.within("default");
    let jenkins = "system:serviceaccount:rollcall-pipeline:jenkins";
    assert!(ns.allows(jenkins, "create", "pods", ""));
    assert!(!elsewhere.allows(jenkins, "create", "pods", ""));
    assert!(ns.allows(ROLLCALL_USER, "deletecollection", "secrets", ""));
    assert!(!elsewhere.allows(ROLLCALL_USER, "deletecollection", "secrets", ""));

    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "jenkins"}});
    let applied = ns.api.kubectl(&["--as", ROLLCALL_USER, "apply", "--server-side", "-f", "-"], &secret.to_string());
    assert_has(&applied.stderr, &["only in the namespace"]);
}

/// Stops `controller`, removes `spec.github` while it is down, and returns the restarted controller.
fn removing_github_during_downtime_deletes_only_the_records(ns: &Namespace, controller: Rollcall) -> Rollcall {
    const KINDS: [&str; 4] = ["Secret", "ConfigMap", "Job", "ServiceAccount"];
    let api = &ns.api;
    // The other kinds ignore this spec.
    let job = json!({"template": {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}});
    let create_each_kind = |ns: &Namespace, name: &str, is_record: &str| {
        let metadata = json!({"name": name, "labels": {"rollcall.dev/pipeline-record": is_record}});
        for kind in KINDS {
            ns.create(&json!({"kind": kind, "metadata": metadata, "spec": job}));
        }
    };
    let outside = api.namespace("pipeline-outside");
    create_each_kind(ns, "record", "true");
    create_each_kind(ns, "other", "false");
    create_each_kind(&outside, "record", "true");

    drop(controller);
    change_pipeline(api, json!({"github": null}));
    let restarted = pipeline_controller(api);
    api.cluster().wait_for(PIPELINE, "cluster", |pipeline| pipeline["status"]["githubHost"].is_null());

    let kinds_left =
        |ns: &Namespace, name: &str| Vec::from_iter(KINDS.into_iter().filter(|kind| ns.get(kind, name).is_object()));
    assert_eq!(kinds_left(ns, "record"), ["ServiceAccount"]);
    assert_eq!(kinds_left(ns, "other"), KINDS);
    assert_eq!(kinds_left(&outside, "record"), KINDS);
    restarted
}

/// Jenkins does not run in this test, so check the files that its image would copy to its home directory.
fn assert_starts_locked(ns: &Namespace, container: &Value) {
    let mounted = |path: &str| {
        let path = format!("/usr/share/jenkins/ref/{path}");
        let mount = list(&container["volumeMounts"]).iter().find(|mount| mount["mountPath"] == path).unwrap();
        ns.file("jenkins", text(&mount["subPath"]))
    };
    assert_has(&mounted("config.xml"), &["<useSecurity>true", "<denyAnonymousReadAccess>true", "LegacySecurityRealm"]);
    let script = mounted("init.groovy.d/rollcall.groovy.override");
    assert_has(&script, &["setAllowAnonymousRead(false)", "getenv('ADMIN_PASSWORD')"]);
    let steps =
        ["createAccount", "setSecurityRealm", "catch (Throwable", "halt(1)"].map(|step| script.find(step).unwrap());
    assert!(steps.is_sorted(), "Jenkins' own realm must never be left without an account");
    let password = list(&container["env"]).iter().find(|variable| variable["name"] == "ADMIN_PASSWORD").unwrap();
    assert_eq!(password["valueFrom"]["secretKeyRef"], json!({"name": "jenkins", "key": "password"}));
}
