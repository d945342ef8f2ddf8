//! `rollcall preview`.

use crate::support::{objects::*, *};
use serde_json::{Value, json};
use std::fs;

const TORCH_LWS: &str = "tests/fixtures/sets/torch.yaml";

/// The text of a file in `examples`.
fn example(name: &str) -> String {
    fs::read_to_string(project("examples").join(name)).unwrap()
}

#[test]
fn the_manual_shows_what_preview_prints() {
    let shown = preview(&["examples/tpu-multislice.yaml"], "").success();
    assert_has(&shown, &["train-slice-1-0      64         1    64      1       0  train-slice-1-[0-63]"]);
    assert_has(&fs::read_to_string(project("docs/checking.md")).unwrap(), &[&shown]);
}

#[test]
fn a_large_group_is_abbreviated_without_the_all_flag() {
    let shown = preview(&["tests/fixtures/sets/multislice.yaml"], "").success();
    assert_has(&shown, &["train-0-64      64         1    64      1       0  train-0-[64-127]", "... 60 more"]);
    for file in ["tests/fixtures/sets/multislice.yaml", "examples/tpu-multislice.yaml"] {
        assert_eq!(preview(&["--all", file], "").success().lines().count(), 4 + 256);
    }
}

#[test]
fn a_jobs_pods_are_shown_with_their_host_names() {
    let shown = preview(&["examples/torchrun.yaml", "examples/mpi-jobset.yaml"], "").success();
    assert_has(&shown, &["Job default/tune: admitted", "tune-3      3         -     3      8       -  tune-[0-3]"]);
    assert_has(&shown, &["1 group of 3 pods, in 3 Jobs", "2     1      2       -  allreduce-worker-[0-1]-0"]);

    let pods = yaml(&preview(&["-o", "yaml", "examples/torchrun.yaml"], "").success()).remove(0);
    let variables = ["PET_NODE_RANK", "PET_NPROC_PER_NODE", "MASTER_ADDR"]
        .map(|key| env(&pods["items"][3]["spec"]["containers"][0], key).unwrap());
    assert_eq!(variables, ["3", "8", "tune-0.tune.default"]);
}

#[test]
fn ineffective_annotations_get_a_warning_and_other_jobs_are_skipped() {
    let torch = json!({"rollcall.dev/frameworks": "torch"});
    let plain = merged(batch::job("plain", 2, template(json!({}))), json!({"spec": {"parallelism": "${SIZE}"}}));
    assert_eq!(preview(&["-"], plain.to_string()).success(), "");

    let on_the_job = merged(plain.clone(), json!({"metadata": {"annotations": torch}}));
    assert_has(&preview(&["-"], on_the_job.to_string()).success(), &["plain: ignored", "move it to the pod template"]);
    for kind in ["StatefulSet", "Deployment"] {
        let other = json!({"apiVersion": "apps/v1", "kind": kind, "spec": {"template": template(torch.clone())}});
        let shown = preview(&["-"], merged(plain.clone(), other).to_string()).success();
        assert_has(&shown, &[&format!("{kind} default/plain: ignored"), "use a LeaderWorkerSet"]);
    }
}

#[test]
fn the_pods_are_printed_as_a_list() {
    let printed = preview(&["-o", "json", "-n", "ml", TORCH_LWS], "");
    assert_eq!(printed.stderr, "LeaderWorkerSet ml/tune: admitted\n");
    let pods: Value = serde_json::from_str(&printed.stdout).unwrap();
    assert_eq!(
        list(&pods["items"]).iter().map(name).collect::<Vec<_>>(),
        ["tune-0", "tune-0-1", "tune-0-2", "tune-0-3"]
    );
    let variables = ["PET_NODE_RANK", "PET_NPROC_PER_NODE", "MASTER_ADDR"]
        .map(|key| env(&pods["items"][3]["spec"]["containers"][0], key).unwrap());
    assert_eq!(variables, ["3", "8", "tune-0.tune.ml"]);

    let as_yaml = preview(&["-o", "yaml", "-n", "ml", TORCH_LWS], "").success();
    assert_eq!(yaml(&as_yaml), [pods]);
    assert_eq!(preview(&["-o", "yaml", "-"], &as_yaml).success(), as_yaml);
}

#[test]
fn manifests_are_read_in_common_encodings_and_formats() {
    let plain = example("gpu-serving.yaml");
    let expected = preview(&["-"], &plain).success();
    let object = yaml(&plain).remove(0);
    let other = json!({"apiVersion": "example.com/v1", "kind": "MPIJob", "metadata": {"name": "theirs"}});
    let stored =
        merged(object.clone(), json!({"metadata": {"creationTimestamp": null, "uid": "1"}, "status": {"replicas": 2}}));
    let forms: [Vec<u8>; 8] = [
        // Saved on Windows, as UTF-8 and as UTF-16.
        format!("\u{feff}{}", plain.replace('\n', "\r\n")).into(),
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        // Helm's output, with empty documents.
        format!(
            "---\n# Source: chart/empty.yaml\n---\n\n---\n# Source: \
            chart/set.yaml\n{plain}---\n{other}\n---\n...\n"
        )
        .into(),
        // A merge key.
        plain.replace("resources: *gpus", "resources: {<<: *gpus, requests: {cpu: 0.5}}").into(),
        // One JSON document after another, indented with tabs.
        format!("{other:#}\n{object:#}").replace("  ", "\t").into(),
        // Lists, as kubectl and as the API server give them.
        json!({"apiVersion": "v1", "kind": "List", "items": [other, stored]}).to_string().into(),
        json!({"apiVersion": object["apiVersion"], "kind": "LeaderWorkerSetList",
            "items": [{"metadata": object["metadata"], "spec": object["spec"]}]})
        .to_string()
        .into(),
        // An AdmissionReview.
        merged(review(&object, None), json!({"request": {"namespace": "default"}})).to_string().into(),
    ];
    for form in forms {
        assert_eq!(preview(&["-"], &form).success(), expected, "{}", String::from_utf8_lossy(&form));
    }
}

#[test]
fn each_role_of_a_disaggregated_set_gets_a_table() {
    let roles = [("prefill", 1), ("decode", 2)]
        .map(|(name, size)| json!({"name": name, "spec": leader_worker_set("", size)["spec"]}));
    let parent = json!({
        "apiVersion": "disaggregatedset.x-k8s.io/v1", "kind": "DisaggregatedSet", "metadata": {"name": "chat"},
        "spec": {"roles": roles},
    });
    assert_has(
        &preview(&["-"], parent.to_string()).success(),
        &["role prefill: 1 group of 1 pod", "chat-0-xxxxxxxx-decode-0-1"],
    );
}

#[test]
fn the_launchers_ranks_option_applies_to_its_workers() {
    let leader = template(json!({"rollcall.dev/frameworks": "mpi", "rollcall.dev/ranks": "workers"}));
    let parent =
        merged(leader_worker_set("s", 3), json!({"spec": {"leaderWorkerTemplate": {"leaderTemplate": leader}}}));
    let shown = preview(&["-"], parent.to_string()).success();
    assert_has(&shown.split_whitespace().collect::<Vec<_>>().join(" "), &["s-0-1 1 - 0 1 - s-0-[1-2] s-0-2 2 - 1 1 -"]);
}

#[test]
fn other_projects_kinds_of_the_same_name_are_skipped() {
    for (api_version, kind) in [("spark.stackable.tech/v1alpha1", "SparkHistoryServer"), ("example.com/v1", "Pod")] {
        let output = preview(&["-"], json!({"apiVersion": api_version, "kind": kind}).to_string());
        assert_has(&output.stderr, &["nothing that Rollcall admits"]);
        assert_eq!(output.success(), "");
    }
}

#[test]
fn a_denial_exits_with_one_and_prints_each_error_on_its_own_line() {
    let broken = fs::read_to_string(project(TORCH_LWS))
        .unwrap()
        .replace("frameworks: torch", "frameworks: pytorch")
        .replace("name: tune", "name: Tune");
    let output = preview(&["-", TORCH_LWS], broken);
    assert_eq!(output.code, Some(1));
    assert_has(
        &output.stdout,
        &[
            "default/Tune: denied\n  error: metadata.name",
            "\n  error: spec.leaderWorkerTemplate",
            "default/tune: admitted",
        ],
    );
}

#[test]
fn unreadable_input_exits_with_two_and_gives_file_and_line() {
    let torchrun = fs::read_to_string(project(TORCH_LWS)).unwrap();
    let cases = [
        (
            torchrun.replace("size: 4", "size: four"),
            "standard input:8: spec.leaderWorkerTemplate.size: must be a whole number, but is the text \"four\"",
        ),
        (
            format!("---\n---\n{torchrun}---\n{}", torchrun.replace("frameworks: torch", "slots: 8")),
            "standard input:35: ",
        ),
        (
            torchrun.replace("x-k8s.io", "sigs.k8s.io"),
            "standard input:2: apiVersion: did you mean leaderworkerset.x-k8s.io/v1?",
        ),
        (
            torchrun.replace("LeaderWorkerSet", "LeaderworkerSet"),
            "standard input:3: kind: did you mean LeaderWorkerSet?",
        ),
        (torchrun.replace("leaderworkerset.", "lws."), "standard input:2: apiVersion: did you mean"),
        (torchrun.replace("gpu: 8", "gpu: lots"), "standard input:20: "),
        (torchrun.replace("    size", "\tsize"), "standard input:8: this is not valid YAML: indent with spaces"),
        (
            torchrun.replace("size: 4", "size: *four"),
            "standard input:8: this is not valid YAML: a *name needs an &name",
        ),
        (torchrun.replace("size: 4", "size: 4: 2"), "standard input:8: this is not valid YAML: check the indentation"),
        (torchrun.replace("size: 4", "{{- size }}"), "render it first"),
        (torchrun.replace("size: 4", "size: 99999999999"), "size: must be nearer to zero"),
        (torchrun.replace("frameworks: torch", "slots: 8"), "slots: must be text, but is 8: put it in quotes"),
        (torchrun.replace("- name: ", "  name: "), "containers: must be a list, but is a map"),
        (example("mpijob.yaml").replace("numWorkers", "workers"), "spec: numWorkers is missing"),
        (example("mpijob.yaml").replace("numWorkers", "cleanPodPolicy: Running\n  numWorkers"), "must be All or None"),
        ("{\"kind\": \"A\"}\n{\"kind\": \"B\"}\n{\"kind\" 1}".to_owned(), "standard input:3: this is not valid JSON"),
        ("\n\njust text".to_owned(), "standard input:3: this is not a Kubernetes object"),
        (
            format!("{{\"kind\": \"A\"}}\n{:#}", merged(leader_worker_set("a", 1), json!({"spec": {"replicas": "2"}}))),
            "spec.replicas",
        ),
    ];
    for (input, expected) in cases {
        let output = preview(&["-"], input);
        assert_eq!(output.code, Some(2), "{output:?}");
        assert_eq!(output.stderr.lines().count(), 1, "{output:?}");
        assert_has(&output.stderr, &[expected]);
    }
    let missing = preview(&["missing.yaml"], "");
    assert_eq!(missing.code, Some(2));
    assert_has(&missing.stderr, &["missing.yaml: No such file"]);
}

#[test]
fn the_largest_group_is_summarized_but_cannot_be_listed_in_full() {
    let largest = leader_worker_set("chat", i32::MAX as u32).to_string();
    assert_has(&preview(&["-"], &largest).success(), &["chat-0-2147483646"]);
    assert_has(&preview(&["--all", "-"], &largest).stderr, &["cannot be listed"]);
}

#[test]
fn a_file_template_is_rendered_or_its_error_is_shown() {
    let shown = preview(&["examples/rank-table.yaml"], "").success();
    let table: Value = serde_json::from_str(shown.split_once("nodes:\n").unwrap().1).unwrap();
    assert_eq!(table["complete"], true);
    assert_eq!(table["hosts"][2], json!({"rank": 2, "ip": "10.0.0.3", "devices": 8}));

    let broken = preview(&["-"], example("rank-table.yaml").replace("complete | tojson", "complete | json"));
    assert_eq!(broken.code, Some(1));
    assert_has(&broken.stdout, &["error: template rank-table, key ranks.json, line 2: unknown filter"]);
    assert_has(
        &preview(&["-"], example("rank-table.yaml").split_once("---").unwrap().1).success(),
        &["not among the inputs"],
    );
}

#[test]
fn the_largest_rank_table_renders_within_the_instruction_limit() {
    assert_has(
        &preview(&["-"], example("rank-table.yaml").replace("size: 3", "size: 4096")).success(),
        &[r#"{"rank": 4095"#],
    );
}

#[test]
fn rollcalls_own_kinds_are_validated() {
    let cases = [
        ("mpijob.yaml", "numWorkers: 2", "numWorkers: 0"),
        ("spark-history.yaml", "replicas: 2", "cleaner: true"),
        ("pipeline.yaml", "10Gi", "lots"),
    ];
    for (file, good, bad) in cases {
        let output = preview(&["-"], example(file).replace(good, bad));
        assert_eq!(output.code, Some(1), "{output:?}");
    }
}

#[test]
fn a_stack_overflow_in_a_template_crashes_only_the_renderer() {
    let nested = "{% set n = new_namespace(v=0) %}{% for i in range(6000) %}{% set n.v = \
        [[[[[[[[[[[[[[[[n.v]]]]]]]]]]]]]]]] %}{% endfor %}";
    let output = preview(
        &["-"],
        example("rank-table.yaml").replace("{{ complete | tojson }}", &format!("{nested}{{{{ n.v }}}}")),
    );
    assert_eq!(output.code, Some(1), "{output:?}");
    assert_has(&output.stdout, &["template rank-table, key ranks.json"]);
}

#[test]
fn a_table_fits_120_columns_whatever_the_names() {
    let shown = preview(&["-"], leader_worker_set(&format!("{}-end", "a".repeat(44)), 2000).to_string()).success();
    assert!(shown.lines().all(|line| line.len() <= 120), "{shown}");
    assert_has(&shown, &["-end-0-1999 ", "-end-0-[1-1999]\n"]);
}

#[test]
fn the_last_duplicate_key_wins() {
    let twice = fs::read_to_string(project(TORCH_LWS)).unwrap().replace("size: 4", "size: 4\n    size: 3");
    assert_has(&preview(&["-"], twice).success(), &["1 group of 3 pods"]);
}

#[test]
fn an_undefined_variable_renders_as_empty_with_a_warning() {
    let with = |template: &str| example("rank-table.yaml").replace("{{ complete | tojson }}", template);
    let shown = preview(&["-"], with("<{{ sise }}{{ members | map(attribute='adress') | join }}>")).success();
    assert_has(&shown, &["key ranks.json: the job has no sise", "a member has no adress", "<>"]);

    let valid = "{% macro of(m) %}{{ m.subgroup }}{{ m | length }}{% endmacro %}{% set n = range(size) %}\
        {% for i in n %}{{ loop.index }}{% endfor %} {{ members[0] | tojson }}";
    let shown = preview(&["--strict", "-"], with(valid)).success();
    assert_has(&shown, &["123 {", r#""address": "ranked-0.ranked.default""#]);
}

/// Runs preview with at most 150 MiB of data, and returns how many bytes it has printed.
fn preview_in_150_mib(args: &str, manifest: &str) -> Output {
    let script = format!("set -o pipefail; ulimit -d {}; \"$0\" preview {args} - | wc --bytes", 150 << 10);
    Output::of(std::process::Command::new("bash").args(["-c", &script]).arg(rollcall().get_program()), manifest)
}

#[test]
fn pods_are_streamed_and_not_held_in_memory() {
    let bulky = template(json!({"example.com/bulk": "x".repeat(200_000)}));
    let parent =
        merged(leader_worker_set("chat", 450), json!({"spec": {"leaderWorkerTemplate": {"workerTemplate": bulky}}}));
    let printed = preview_in_150_mib("-o json", &parent.to_string()).success();
    assert!(printed.trim().parse::<usize>().unwrap() > 90_000_000, "{printed}");
}

#[test]
fn aliases_that_would_exhaust_memory_are_rejected_with_a_clear_error() {
    let aliased = |anchor: String, times: usize| {
        format!("kind: Pod\napiVersion: v1\nspec:\n  a: &a {anchor}\n  b: [{}]\n", vec!["*a"; times].join(","))
    };
    let maps = |count: usize| format!("[{}]", vec!["{a: {b: 1}}"; count].join(","));
    let in_documents = vec![aliased(maps(30), 30); 120].join("---\n");
    for manifest in [aliased(maps(4000), 45), aliased("x".repeat(50_000), 1200), in_documents] {
        let rejected = preview_in_150_mib("-o json", &manifest);
        assert_eq!(rejected.code, Some(2), "{}", rejected.stderr);
        assert_has(&rejected.stderr, &["too large", "aliases"]);
    }
    // The largest inputs that are accepted.
    for manifest in [aliased(maps(4000), 3), aliased("x".repeat(50_000), 160)] {
        preview_in_150_mib("-o json", &manifest).success();
    }
}
