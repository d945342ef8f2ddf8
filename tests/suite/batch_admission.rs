//! Admission of Indexed Jobs and JobSets, and of their pods.

use crate::support::{batch::*, objects::*, *};
use serde_json::{Value, json};

fn webhook() -> &'static Rollcall {
    &ControlPlane::shared().webhook
}

fn template_for(frameworks: &str) -> Value {
    template(json!({"rollcall.dev/frameworks": frameworks}))
}

fn with_spec(object: Value, spec: Value) -> Value {
    merged(object, json!({"spec": spec}))
}

/// A JobSet with a launcher and two Jobs of two workers. `workers` is merged into the workers' replicated job.
fn mpi_job_set(workers: Value) -> Value {
    job_set(
        "m",
        &[replicated("l", 1, 1, template_for("mpi")), merged(replicated("w", 2, 2, template_for("mpi")), workers)],
    )
}

#[test]
fn a_job_pod_gets_rank_slice_and_subdomain_but_no_lws_metadata() {
    let annotations = json!({"rollcall.dev/frameworks": "torch,multislice", "rollcall.dev/colocate-topology": "rack"});
    let tpus = with_limits(template(annotations), json!({"google.com/tpu": 4}));
    let admitted = webhook().admit(&job("tune", 3, tpus)).accepts();
    assert!(!webhook().mutate(&admitted).patched);

    let pod = webhook().admit(&pods_of(&admitted)[2]).accepts();
    assert!(!webhook().mutate(&pod).patched);
    assert_eq!(pod["spec"]["subdomain"], "tune");
    for (variable, value) in [
        ("PET_NNODES", "3"),
        ("PET_NODE_RANK", "2"),
        ("MASTER_ADDR", "tune-0.tune.serving"),
        ("TPU_WORKER_ID", "2"),
        ("TPU_WORKER_HOSTNAMES", "tune-0.tune,tune-1.tune,tune-2.tune"),
        ("MEGASCALE_NUM_SLICES", "1"),
    ] {
        assert_eq!(env(&pod["spec"]["containers"][0], variable), Some(value));
    }
    let term = &pod["spec"]["affinity"]["podAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0];
    let selects = &term["labelSelector"]["matchExpressions"][0];
    assert_eq!(pod["metadata"]["labels"][text(&selects["key"])], selects["values"][0]);
    assert!(!pod.to_string().contains("LWS_") && !pod.to_string().contains("leaderworkerset"), "{pod}");
}

#[test]
fn an_explicit_subdomain_is_kept_and_a_missing_one_needs_the_group_controller() {
    let own = job("9tune", 2, with_spec(template_for("torch"), json!({"subdomain": "own"})));
    let admitted = Rollcall::shared().admit(&own).accepts();
    let pod = Rollcall::shared().mutate(&pods_of(&admitted)[1]).accepts();
    assert_eq!(env(&pod["spec"]["containers"][0], "MASTER_ADDR"), Some("9tune-0.own.serving"));

    Rollcall::shared()
        .admit(&job("tune", 2, template_for("torch")))
        .warns(&["spec.subdomain", "group controller is off"]);
}

#[test]
fn jobs_whose_pods_would_not_all_run_at_once_are_rejected() {
    for (spec, fragments) in [
        (json!({"completionMode": "NonIndexed"}), ["completionMode", "use Indexed"]),
        (json!({"parallelism": 1}), ["parallelism", "must equal completions, 2"]),
        (json!({"completions": null}), ["completions: is missing", "set it to 2"]),
    ] {
        webhook().admit(&with_spec(job("j", 2, template_for("torch")), spec.clone())).rejects(&fragments);
        let in_job_set = mpi_job_set(json!({"template": {"spec": spec}}));
        webhook().admit(&in_job_set).rejects(&["spec.replicatedJobs[1].template.spec.", fragments[0], fragments[1]]);
    }
    // Only JobSet makes Indexed the default.
    let no_mode = json!({"completionMode": null});
    webhook().admit(&with_spec(job("j", 2, template_for("torch")), no_mode.clone())).rejects(&["NonIndexed"]);
    webhook().admit(&mpi_job_set(json!({"template": {"spec": no_mode}}))).accepts();
}

#[test]
fn pod_errors_are_reported_on_the_parents_field() {
    webhook()
        .admit(&job("j", 2, template_for("pytorch")))
        .rejects(&["spec.template.metadata.annotations[rollcall.dev/frameworks]", "pytorch"]);
    webhook().admit(&job("j", 5000, template_for("mpi"))).rejects(&["spec.completions: \"5000\"", "4096"]);
    webhook().admit(&job(&"j".repeat(50), 4000, template_for("mpi"))).rejects(&["spec.completions", "host files"]);

    let colocated = replicated("w", 2, 2, template(json!({"rollcall.dev/colocate-topology": "zone"})));
    let exclusive = json!({"metadata": {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "pool"}}});
    webhook()
        .admit(&merged(job_set("s", &[colocated]), exclusive))
        .rejects(&["spec.replicatedJobs[0].template.spec.template.metadata", "cannot be combined"]);
}

#[test]
fn a_job_set_that_cannot_form_a_group_is_rejected() {
    let no_names = with_spec(mpi_job_set(json!({})), json!({"network": {"enableDNSHostnames": false}}));
    webhook().admit(&no_names).rejects(&["spec.network.enableDNSHostnames"]);
    webhook().admit(&mpi_job_set(json!({"name": "l"}))).rejects(&["replicatedJobs[1].name", "used twice"]);
    webhook().admit(&mpi_job_set(json!({"name": "w;x"}))).rejects(&["replicatedJobs[1].name", "host name"]);
    webhook().admit(&mpi_job_set(json!({"replicas": i32::MAX}))).rejects(&["spec.replicatedJobs", "too large"]);

    let many = |count: u32| (0..count).map(|at| replicated(&format!("w{at}"), 1, 1, template_for("torch"))).collect();
    let [at_limit, too_many]: [Vec<Value>; 2] = [64, 65].map(many);
    webhook().admit(&job_set("s", &at_limit)).accepts();
    webhook().admit(&job_set("s", &too_many)).rejects(&["at most 64"]);
}

#[test]
fn startup_deadlocks_between_replicated_jobs_are_rejected() {
    let after = |name: &str, status: &str| json!({"dependsOn": [{"name": name, "status": status}]});
    let in_order = |manifest: Value| with_spec(manifest, json!({"startupPolicy": {"startupPolicyOrder": "InOrder"}}));
    let member = |name: &str, framework: &str| replicated(name, 1, 1, template_for(framework));
    let non_member = |name: &str| replicated(name, 1, 1, template(json!({})));
    let admit = |jobs: &[Value]| webhook().admit(&job_set("s", jobs));

    webhook().admit(&mpi_job_set(after("l", "Ready"))).rejects(&["replicatedJobs[1].dependsOn", "makes w wait for l"]);
    webhook().admit(&in_order(mpi_job_set(json!({})))).rejects(&["spec.startupPolicy", "mpi"]);
    let through_non_member = [
        member("l", "mpi"),
        merged(non_member("o"), after("l", "Ready")),
        merged(member("w", "mpi"), after("o", "Ready")),
    ];
    admit(&through_non_member).rejects(&["replicatedJobs[2].dependsOn", "makes w wait for l"]);
    admit(&[member("a", "torch"), merged(member("b", "torch"), after("a", "Complete"))])
        .rejects(&["replicatedJobs[1].dependsOn", "makes b wait for a"]);

    // A pod that runs torchrun is ready while it waits, and no member waits for a Job that has not opted in.
    admit(&[member("a", "torch"), merged(member("b", "torch"), after("a", "Ready"))]).accepts();
    let data_first = [non_member("data"), merged(member("l", "mpi"), after("data", "Complete")), member("w", "mpi")];
    admit(&data_first).accepts();
    admit(&[member("l", "mpi"), member("w", "mpi"), merged(non_member("report"), after("l", "Complete"))]).accepts();
    webhook()
        .admit(&in_order(job_set("s", &[non_member("data"), replicated("all", 1, 3, template_for("mpi"))])))
        .accepts();
}

#[test]
fn likely_mistakes_in_a_job_set_get_a_warning() {
    let admit = |jobs: &[Value]| webhook().admit(&job_set("s", jobs));
    let torch = replicated("a", 2, 2, template_for("torch"));
    let coordinated = |coordinator: Value| {
        webhook().admit(&with_spec(job_set("s", std::slice::from_ref(&torch)), json!({"coordinator": coordinator})))
    };
    coordinated(json!({"replicatedJob": "a", "podIndex": 1})).warns(&["spec.coordinator is not the head, s-a-0-0"]);
    coordinated(json!({"replicatedJob": "a"})).accepts();

    admit(&[torch.clone(), replicated("b", 1, 1, template_for("jax"))]).warns(&["a and b disagree on", "frameworks"]);
    let launcher = replicated("l", 1, 1, template_for("mpi"));
    admit(&[replicated("w", 2, 2, template_for("mpi")), launcher.clone()]).warns(&["if l runs mpirun, list it first"]);
    admit(&[launcher, replicated("w", 2, 2, template(json!({})))]).warns(&["the launcher has no workers"]);
}

#[test]
fn a_layout_that_is_missing_or_stale_is_never_admitted() {
    let without_layout = job("j", 2, template_for("torch"));
    webhook().validate(&without_layout).rejects(&["rollcall.dev/layout", "a webhook that runs after"]);

    // As when a stored Job is copied and edited.
    let copy = with_spec(webhook().admit(&without_layout).accepts(), json!({"completions": 5, "parallelism": 5}));
    webhook().validate(&copy).rejects(&["rollcall.dev/layout"]);
    let pod = webhook().mutate(&pods_of(&webhook().admit(&copy).accepts())[0]).accepts();
    assert_eq!(env(&pod["spec"]["containers"][0], "PET_NNODES"), Some("5"));

    for layout in ["", "[]", r#"[{"replicas":0,"width":1}]"#, r#"[{"replicas":4294967295,"width":2}]"#] {
        let corrupted = merged(pod.clone(), json!({"metadata": {"annotations": {"rollcall.dev/layout": layout}}}));
        webhook().mutate(&corrupted).rejects(&["rollcall.dev/kind", "layout"]);
    }
}

#[test]
fn client_side_and_server_side_apply_are_idempotent() {
    let ns = ControlPlane::shared().api.namespace("reapply");
    for (name, flags) in [("client", &[][..]), ("server", &["--server-side"])] {
        let two_templates =
            job_set(name, &[replicated("a", 1, 2, template_for("torch")), replicated("b", 1, 1, template(json!({})))]);
        for (kind, manifest) in [("Job", job(name, 2, template_for("torch"))), ("JobSet", two_templates)] {
            let apply = || {
                let output = ns.kubectl(&[&["apply", "-f", "-"], flags].concat(), &manifest.to_string());
                assert_eq!(output.stderr, "");
                output.success();
                ns.get(kind, name)["spec"].take()
            };
            let first = apply();
            assert_has(&first.to_string(), &["rollcall.dev/layout"]);
            assert_eq!(apply(), first);
        }
    }
}

#[test]
fn a_job_accepts_kueue_updates_but_cannot_be_resized() {
    let ns = ControlPlane::shared().api.namespace("queued");
    let generated = json!({"metadata": {"name": null, "generateName": "q-"}, "spec": {"suspend": true}});
    let stored = ns.create(&merged(job("", 2, template_for("torch")), generated));
    let job = name(&stored);

    let added =
        json!({"metadata": {"labels": {"kueue.x-k8s.io/podset": "main"}}, "spec": {"nodeSelector": {"a": "b"}}});
    ns.patch("Job", job, json!({"spec": {"suspend": false, "template": added}}));
    let pod = ns.pod_at(&format!("{job}-1"));
    assert_eq!(env(&pod["spec"]["containers"][0], "MASTER_ADDR").unwrap(), format!("{job}-0.{job}.queued"));
    ns.patch("Job", job, json!({"spec": {"suspend": true}}));

    for size in [json!({"parallelism": 1}), json!({"parallelism": 3, "completions": 3})] {
        let denial = ns.try_patch("Job", job, json!({"spec": size})).unwrap_err();
        assert_has(&denial, &["spec.parallelism", "cannot replace 2", "create a new Job"]);
    }
    let with_replicas = |replicas: u32| job_set("s", &[replicated("a", replicas, 2, template_for("torch"))]);
    ns.create(&with_replicas(1));
    assert_has(&ns.try_patch("JobSet", "s", with_replicas(2)).unwrap_err(), &["replicas", "create a new JobSet"]);
}

#[test]
fn a_suspended_job_can_opt_in_and_out() {
    let ns = ControlPlane::shared().api.namespace("change-of-mind");
    ns.create(&with_spec(job("j", 2, template(json!({}))), json!({"suspend": true})));
    let annotate = |value: Value| {
        let template = json!({"metadata": {"annotations": {"rollcall.dev/frameworks": value}}});
        ns.patch("Job", "j", json!({"spec": {"template": template}}))
    };
    assert_eq!(annotate(json!("torch"))["metadata"]["labels"]["rollcall.dev/kind"], "Job");
    let mut plain = annotate(json!(null));
    plain["metadata"]["managedFields"].take();
    assert!(!plain.to_string().contains("rollcall.dev/"), "{plain}");
}

#[test]
fn a_job_stored_without_a_layout_can_be_updated_and_gets_no_layout() {
    let manifest = job_set("s", &[replicated("a", 1, 2, template_for("torch"))]);
    for (old, path) in [
        (with_spec(job("j", 2, template_for("torch")), json!({"parallelism": 1})), "/mutate-batch-v1-job"),
        (manifest.clone(), "/mutate-jobset-x-k8s-io-v1alpha2-jobset"),
    ] {
        let new = with_spec(old.clone(), json!({"parallelism": 2, "suspend": true}));
        assert_eq!(webhook().send(path, &review(&new, Some(&old))).accepts(), new);
        webhook().validate_update(&old, &new).warns(&["no effect", "create it again"]);
    }
    // Such a JobSet creates new Jobs at each restart, and none of them is a group by itself.
    assert!(!webhook().mutate(&jobs_of(&manifest, 1)[0]).patched);
    webhook().validate(&jobs_of(&manifest, 1)[0]).accepts();
}

#[test]
fn only_opted_in_jobs_are_rejected_while_rollcall_is_down() {
    let mut plane = ControlPlane::start();
    let ns = plane.api.namespace("outage");
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    let opted_in_jobs = |name: &str| {
        [job(name, 1, template_for("torch")), job_set(name, &[replicated("a", 1, 1, template_for("jax"))])]
    };
    for opted_in in opted_in_jobs("before") {
        ns.create(&merged(opted_in, held.clone()));
    }
    let queued = ns.create(&merged(job("queued", 1, template_for("torch")), json!({"spec": {"suspend": true}})));
    plane.webhook.process.signal(rustix::process::Signal::KILL);
    plane.webhook.process.exit();

    // What Kueue adds to a Job when it admits the Job, and removes again on eviction.
    let change = |template: Value| ns.try_patch("Job", "queued", json!({"spec": {"template": template}}));
    let of_kueue = |value: Value, gates: Value, tolerations: Value| {
        json!({
            "metadata": {"labels": {"kueue.x-k8s.io/podset": value}, "annotations": {"kueue.x-k8s.io/workload": value}},
            "spec": {"nodeSelector": {"pool": value}, "schedulingGates": gates, "tolerations": tolerations},
        })
    };
    change(of_kueue(json!("a"), json!([{"name": "kueue.x-k8s.io/topology"}]), json!([{"operator": "Exists"}])))
        .unwrap();
    let restored = change(of_kueue(Value::Null, Value::Null, Value::Null)).unwrap();
    assert_eq!(restored["spec"]["template"], queued["spec"]["template"]);
    for read_by_rollcall in [
        json!({"metadata": {"annotations": {"rollcall.dev/frameworks": "jax"}}}),
        json!({"metadata": {"annotations": {"rollcall.dev/slots": "2"}}}),
        json!({"metadata": {"annotations": {"rollcall.dev/layout": null}}}),
        json!({"metadata": {"labels": {"rollcall.dev/kind": null}}}),
        json!({"spec": {"subdomain": "other"}}),
    ] {
        assert_has(&change(read_by_rollcall).unwrap_err(), &["failed calling webhook"]);
    }

    for opted_in in opted_in_jobs("during") {
        assert_has(&ns.try_create(&opted_in).unwrap_err(), &["failed calling webhook"]);
        let kind = text(&opted_in["kind"]);
        ns.patch(kind, "before", json!({"spec": {"suspend": true}}));
        ns.delete(kind, "before");
        ns.patch(kind, "before", json!({"metadata": {"finalizers": null}}));
        ns.wait_gone(kind, "before");
    }

    let metadata = [json!(null), json!({}), json!({"labels": {"a": "b"}}), json!({"annotations": {"a": "b"}})];
    for (number, metadata) in metadata.into_iter().enumerate() {
        let plain = json!({"metadata": metadata, "spec": template(json!({}))["spec"]});
        ns.create(&job(&format!("job{number}"), 1, plain.clone()));
        ns.start_job_set(&job_set(&format!("set{number}"), &[replicated("a", 1, 1, plain)]));
        ns.pod_at(&format!("job{number}-0"));
        ns.pod_at(&format!("set{number}-a-0-0"));
    }
    let bare_jobs = [json!({}), json!({"template": {}}), json!({"template": {"spec": {}}})];
    let bare_jobs = bare_jobs.map(|job| json!({"replicatedJobs": [merged(job, json!({"name": "a"}))]}));
    for (number, spec) in [json!(null), json!({"replicatedJobs": null})].into_iter().chain(bare_jobs).enumerate() {
        ns.create(&with_spec(job_set(&format!("bare{number}"), &[]), spec));
    }
    let of_mpijob = json!({"metadata": {"labels": {"rollcall.dev/controller": "mpijob"}}});
    ns.create(&merged(job("launcher", 1, template(json!({"rollcall.dev/files": "t"}))), of_mpijob));
}
