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
