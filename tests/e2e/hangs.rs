//! Hung ranks, with real PyTorch on three nodes, as a user that is not root at the `restricted` level.

use crate::{
    support::{batch::job, user::*},
    *,
};
use std::path::Path;

fn stall(user: &Path) -> Value {
    serde_json::from_str::<Value>(&status(user, &["job/tune", "-o", "json"]).stdout).unwrap_or_default()["stall"].take()
}

fn stacks(user: &Path, flags: &[&str]) -> Output {
    Output::of(rollcall().env("KUBECONFIG", user).args(["stacks", "job/tune"]).args(flags), "")
}

#[test]
fn the_hung_rank_is_named_with_its_line_and_only_its_container_restarts() {
    let ns = Sandbox::restricted("hangs");
    let (viewer, editor) = (ns.user_with("view"), ns.user_with("edit"));
    let program = fs::read_to_string(project("tests/e2e/hang.py")).unwrap();
    ns.create(&json!({"kind": "ConfigMap", "metadata": {"name": "program"}, "data": {"hang.py": program}}));
    let annotations = json!({"rollcall.dev/frameworks": "torch", "rollcall.dev/restart": "group", "rollcall.dev/hang-timeout": "75s"});
    let command = ["torchrun", "/program/hang.py", "loader:1", "stop:0", "skip:2"];
    let mut pod = template("localhost/torch:e2e", &command, annotations);
    pod["spec"]["restartPolicy"] = "OnFailure".into();
    pod["spec"]["volumes"] = json!([{"name": "program", "configMap": {"name": "program"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "program", "mountPath": "/program"}]);
    pod["spec"]["containers"][0]["env"] = json!([{"name": "HANG_SECONDS", "value": "50"}]);
    ns.create(&job("tune", 3, pod));

    let named = |rank: u32| until("a stall", || stall(&viewer), |stall| stall["suspects"][0]["rank"] == rank);
    let line = program.lines().position(|line| line.contains("list(DataLoader(")).unwrap() + 1;
    let found = named(1);
    assert_eq!((&found["suspects"][0]["member"], &found["location"]["line"]), (&json!("tune-1"), &json!(line)));
    assert_has(
        &stacks(&editor, &[]).success(),
        &["2 ranks: 0 (tune-0", "all_reduce (", "1 rank: 1 (tune-1", "_try_get_data"],
    );

    assert_has(text(&named(0)["message"]), &["2 ranks wait in all_reduce (hang.py:", "is stopped by a signal"]);
    let one: Value = serde_json::from_str(&stacks(&editor, &["--rank=0", "-o", "json"]).success()).unwrap();
    assert_eq!((list(&one["stacks"]).len(), &one["stacks"][0]["stopped"]), (1, &json!(true)));

    named(2);
    wait_status(&viewer, &["job/tune"], 0, &["whole", "No progress for", "rank 2 (tune-2, node-"]);
    assert_has(&stacks(&viewer, &[]).stderr, &["pods/exec"]);

    assert!(ns.job_outcome("tune"));
    let incident = wait_incidents(&viewer, "job/tune", &["tune-2 Hung"]).remove(0);
    assert_eq!((&incident["rank"], &incident["exitCode"]), (&json!(2), &json!(143)));
    assert!(list(&incident["stack"]).iter().any(|frame| frame["function"] == "main"), "{incident}");
    let restarts = ["tune-0", "tune-1", "tune-2"].map(|host| {
        let pod = ns.list("Pod", "").into_iter().find(|pod| pod["spec"]["hostname"] == host).unwrap();
        pod["status"]["containerStatuses"][0]["restartCount"].clone()
    });
    assert_eq!(restarts, [0, 0, 1]);
}
