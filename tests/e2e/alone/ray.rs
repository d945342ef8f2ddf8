//! Real Ray clusters from one pod template. Ray times out if it starts slowly, so these tests need all of the CPU.

use crate::*;

/// The command and the token are those of `examples/vllm-ray.yaml`, with a smaller program and smaller nodes.
fn ray_template() -> Value {
    let example = load("examples/vllm-ray.yaml").remove(0);
    let example = &example["spec"]["leaderWorkerTemplate"]["workerTemplate"]["spec"]["containers"][0];
    let mut command: Vec<&str> = list(&example["command"]).iter().map(text).collect();
    command.splice(3..3, ["--num-cpus=1", "--object-store-memory=80000000"]);
    command.extend(["python", "/opt/on_every_node.py"]);

    offline_template(&command, example)
}

/// A pod template with this command and the environment variables of the `example` container.
fn offline_template(command: &[&str], example: &Value) -> Value {
    let mut pod = template("localhost/ray:e2e", command, json!({"rollcall.dev/frameworks": "ray"}));
    // A file in this home directory keeps Ray from querying cloud metadata services. See the `images` script.
    let offline = [("RAY_USAGE_STATS_ENABLED", "0"), ("HOME", "/opt")];
    let offline = offline.map(|(name, value)| json!({"name": name, "value": value}));
    pod["spec"]["containers"][0]["env"] = list(&example["env"]).iter().cloned().chain(offline).collect();
    pod
}

fn start(namespace: &str) -> Sandbox {
    let ns = Sandbox::restricted(namespace);
    ns.create(
        &json!({"kind": "Secret", "metadata": {"name": "ray-token"}, "stringData": {"token": "0123456789abcdef"}}),
    );
    ns
}

/// `examples/ray-job.yaml` with one small pod, which has this many CPUs and runs `program`.
fn example_job(name: &str, cpus: &str, program: &[&str]) -> Value {
    let example = load("examples/ray-job.yaml").remove(0);
    let container = &example["spec"]["template"]["spec"]["containers"][0];
    let options = format!("symmetric-run --num-cpus={cpus} --object-store-memory=80000000");
    let command: Vec<_> =
        list(&container["command"]).iter().map(|word| text(word).replace("symmetric-run", &options)).collect();
    let command: Vec<_> = command.iter().map(String::as_str).chain(program.iter().copied()).collect();
    let mut pod = offline_template(&command, container);
    pod["spec"]["restartPolicy"] = json!("Never");
    let mut job = merged(example, json!({"metadata": {"name": name}, "spec": {"completions": 1, "parallelism": 1}}));
    job["spec"]["template"] = pod;
    job
}

#[test]
fn the_example_job_succeeds_only_if_its_program_has_run() {
    let ns = start("ray-job");
    ns.create(&example_job("runs", "1", &["echo", "it's  done"]));
    ns.create(&example_job("cannot-start", "many", &["true"]));
    for (job, succeeds, expected_log) in
        [("runs", true, "\nit's  done\n"), ("cannot-start", false, "Failed to start Ray")]
    {
        let has_succeeded = ns.job_outcome(job);
        let log = ns.job_logs(job);
        assert!(has_succeeded == succeeds && format!("\n{log}").contains(expected_log), "{job}: {log}");
    }
}

#[test]
fn a_leader_worker_set_forms_a_cluster_with_a_late_leader_and_again_after_recreation() {
    let ns = start("ray");
    ns.create_service("ray");
    ns.create_leaders("ray", 1, 3, merged(ray_template(), json!({"spec": {"schedulingGates": [{"name": "late"}]}})));
    let start_group = || {
        ns.create_workers("ray-0", ray_template());
        for worker in ["ray-0-1", "ray-0-2"] {
            ns.wait_log_line(worker, "rollcall-agent", &["ray-0", "scheduling gate late"]);
        }
        ns.patch("Pod", "ray-0", json!({"spec": {"schedulingGates": null}}));
        ns.wait_log("ray-0", "main", "tasks ran on: ray-0 ray-0-1 ray-0-2\n");
        for pod in ns.list("Pod", "") {
            assert_eq!(pod["status"]["containerStatuses"][0]["restartCount"], 0, "{}", name(&pod));
        }
    };
    start_group();
    ns.delete("Pod", "ray-0");
    start_group();
}
