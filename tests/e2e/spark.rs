//! A real history server, started by the generated StatefulSet with the generated configuration.

use crate::{support::jobs::uid, *};

const SPARK: &str = "SparkHistoryServer";

fn hex(text: &str) -> String {
    text.bytes().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn the_history_server_lists_an_application_from_a_pvc_and_restarts_on_a_configuration_change() {
    let ns = Sandbox::restricted("spark");
    shell(
        r#"mkdir -p events/logs && export JAVA_HOME=$PWD/prefixes/java/lib/jvm SPARK_LOCAL_IP=127.0.0.1
        prefixes/spark/bin/python -c "import pyspark
conf = pyspark.SparkConf().set('spark.eventLog.enabled', 'true').set('spark.eventLog.dir', '$PWD/events/logs')
pyspark.SparkContext('local', 'an-application', conf=conf.set('spark.ui.enabled', 'false')).stop()"
        chown -R 185:185 events"#,
    );
    let modes = ["ReadWriteOnce"];
    let size = json!({"storage": "1Gi"});
    let volume = json!({"accessModes": modes, "capacity": size, "hostPath": {"path": state("events")}});
    API.cluster().create(&json!({"kind": "PersistentVolume", "metadata": {"generateName": "events-"}, "spec": volume}));
    ns.create(&json!({
        "kind": "PersistentVolumeClaim", "metadata": {"name": "spark-events"},
        "spec": {"accessModes": modes, "resources": {"requests": size}},
    }));

    let smallest = json!({"readers": null, "cleaner": {"resources": {"limits": {"memory": "512Mi"}}}});
    ns.create(&merged(
        load("examples/spark-history.yaml").remove(0),
        json!({"spec": {"image": "localhost/spark:e2e", "roleGroups": smallest}}),
    ));
    let lists_the_application = || {
        ns.wait_state(SPARK, "history", "Ready");
        let applications = || ns.api.fetch(&ns.path("Pod", "history-cleaner-0:18080/proxy/api/v1/applications"));
        until_eq(|| applications().map(|found| found[0]["name"].clone()), Ok(json!("an-application")));
        ns.get("Pod", "history-cleaner-0")
    };
    let first = lists_the_application();

    let special_properties = [
        ("spark.path", r"C:\new\u0041\"),
        ("spark.lines", "a\nspark.injected=1\r\n\tb"),
        ("spark.a=b: c#", "=: d = e "),
        ("spark.é\\😀", " 日本語 😀"),
        ("#spark.comment", "!"),
        ("spark.empty", ""),
    ];
    ns.patch(SPARK, "history", json!({"spec": {"sparkConf": Value::from_iter(special_properties)}}));
    assert_ne!(uid(&lists_the_application()), uid(&first));

    let mut java = Command::new(state("prefixes/java/bin/java"));
    let read = Output::of(
        java.arg(project("tests/e2e/ReadProperties.java")),
        ns.file("history-cleaner", "spark-defaults.conf"),
    )
    .success();
    assert_eq!(read.lines().count(), special_properties.len() + 3);
    for (key, value) in special_properties {
        assert_has(&read, &[&format!("{}={};", hex(key), hex(value))]);
    }
}

/// The image has no hadoop-aws, so Hadoop's ViewFs serves `s3a://` from a local directory in which the prefix is missing.
#[test]
fn a_server_with_a_new_prefix_starts_and_requires_a_token_signed_with_the_key_from_its_secret() {
    let ns = Sandbox::restricted("spark-login");
    let key = hex("a key with no fewer than 256 bits");
    let secret = |name: &str, data: Value| json!({"kind": "Secret", "metadata": {"name": name}, "stringData": data});
    ns.create(&secret("s3-keys", json!({"accessKey": "unused", "secretKey": "unused"})));
    let properties = json!({
        "spark.org.apache.spark.ui.JWSFilter.param.secretKey": format!("{key}AA\n"),
        "spark.hadoop.fs.viewfs.mounttable.spark.linkFallback": "file:///dev/shm",
        "spark.lines": "a\\\nspark.ui.filters=none\r\nspark.history.ui.port=1",
    });
    ns.create(&secret("history-login", properties));
    let spec = json!({
        "image": "localhost/spark:e2e", "roleGroups": {"default": {"resources": {"limits": {"memory": "512Mi"}}}},
        "sparkConf": {"spark.hadoop.fs.s3a.impl": "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme"},
    });
    ns.create(&merged(load("examples/spark-history-login.yaml").remove(0), json!({"spec": spec})));
    ns.wait_state(SPARK, "history", "Ready");

    let token = |key: &str| {
        let script = r#"import base64, hmac, sys
encode = lambda data: base64.urlsafe_b64encode(data).rstrip(b"=")
signed = encode(b'{"alg":"HS256","typ":"JWT"}') + b"." + encode(b"{}")
key = base64.urlsafe_b64decode(sys.argv[1])
print((signed + b"." + encode(hmac.digest(key, signed, "sha256"))).decode(), end="")"#;
        Output::of(Command::new("python3").args(["-c", script, key]), "").success()
    };
    let get = |header: &str| {
        let url = "http://127.0.0.1:18080/api/v1/applications";
        ns.kubectl(&["exec", "history-default-0", "--", "wget", "-qO-", "--header", header, url], "")
    };
    let bearer = |key: &str| format!("Authorization: Bearer {}", token(key));
    until_eq(|| get(&bearer(&format!("{key}AA"))).stdout.replace(char::is_whitespace, ""), "[]");
    assert_has(&get("Accept: */*").stderr, &["403"]);
    assert_has(&get(&bearer(&format!("{key}BB"))).stderr, &["403"]);

    assert_eq!(ns.get("Pod", "history-default-0")["status"]["containerStatuses"][0]["restartCount"], 0);
    let stored = json!([ns.list("ConfigMap", ""), ns.list("Pod", "")]).to_string();
    assert!(!stored.contains(&key) && !ns.logs("history-default-0", "history-server").contains(&key));
}
