//! The examples, with only the image changed.

use super::*;

/// The root and the non-root image of this implementation, each as a job name, an image name and a user ID.
fn images(mpi: &str) -> [(String, String, &'static str); 2] {
    [(format!("{mpi}-root"), image(mpi), "0"), (format!("{mpi}-user"), image(&format!("{mpi}-user")), "1234")]
}

fn with_image(template: &Value, image: &str) -> Value {
    let mut template = template.clone();
    template["spec"]["containers"][0]["image"] = json!(image);
    template
}

#[test]
fn the_mpijob_runs_as_root_and_as_non_root() {
    let ns = Sandbox::baseline("example-job");
    let example = load("examples/mpijob.yaml").remove(0);
    assert!(!example.to_string().contains("runAs"), "the image must decide the user");
    for mpi in MPIS {
        for (job, image, _) in images(mpi) {
            let spec = json!({
                "launcherTemplate": with_image(&example["spec"]["launcherTemplate"], &image),
                "workerTemplate": with_image(&example["spec"]["workerTemplate"], &image),
            });
            ns.create(&merged(example.clone(), json!({"metadata": {"name": job}, "spec": spec})));
        }
    }
    for (job, _, _) in MPIS.into_iter().flat_map(images) {
        let (state, log) = ns.outcome(&job);
        assert_eq!(state, "Succeeded", "{job}: {log}");
        for rank in 0..4 {
            assert_has(&log, &[&format!("rank {rank} of 4 on {}: sum 10\n", worker_name(&job, rank / 2))]);
        }
        assert!(ns.get("Job", &format!("{job}-launcher"))["status"]["failed"].is_null(), "{job} needed a retry");
    }
}

#[test]
fn the_serving_leader_worker_set_runs_as_root_and_as_non_root() {
    let ns = Sandbox::baseline("example-set");
    // Advertise fake GPUs. Without a device plugin, an extended resource is only a number.
    for node in NODES {
        API.cluster().patch(
            "Node",
            &format!("{node}/status"),
            json!({"status": {"capacity": {"nvidia.com/gpu": "1000"}}}),
        );
    }
    let example = load("examples/mpi-serving.yaml").remove(0)["spec"]["leaderWorkerTemplate"].take();
    assert_eq!(example["size"], 2);
    for (lws, image, _) in MPIS.into_iter().flat_map(images) {
        ns.create_leaders(&lws, 1, 2, with_image(&example["leaderTemplate"], &image));
        ns.create_workers(&format!("{lws}-0"), with_image(&example["workerTemplate"], &image));
    }
    for (lws, _, user) in MPIS.into_iter().flat_map(images) {
        let leader = format!("{lws}-0");
        let ranks = [(0, ""), (1, ""), (2, "-1"), (3, "-1")]
            .map(|(rank, worker)| format!("rank {rank} of 4 on {leader}{worker}: sum 10\n"));
        until("the ranks", || ns.logs(&leader, "main"), |log| ranks.iter().all(|rank| log.contains(rank)));
        assert_eq!(ns.exec(&leader, &["id", "-u"], "").success().trim(), user);
        assert_eq!(ns.get("Pod", &leader)["status"]["containerStatuses"][0]["restartCount"], 0);
        ns.delete("StatefulSet", &lws);
    }
}
