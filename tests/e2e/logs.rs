//! `rollcall logs` and an incident's error output, from real kubelets, for a user with the role `view`.

use crate::{
    support::{
        batch::job,
        objects::IMAGE,
        user::{wait_incidents, wait_status},
    },
    *,
};
use k8s_openapi::jiff::Timestamp;

/// A script that prints each word that it receives, and exits with the code when it receives a digit.
const ECHO: &str = "rm -f /dev/shm/in; mkfifo /dev/shm/in; exec <>/dev/shm/in; echo up; while read word; do \
    case $word in [0-9]) exit $word;; *) echo $word;; esac; done";

#[test]
fn logs_are_merged_by_time_and_followed_through_a_crash_and_a_new_pod() {
    let ns = Sandbox::restricted("logs");
    let viewer = ns.user_with("view");
    let echo = template(IMAGE, &["sh", "-c", ECHO], json!({"rollcall.dev/frameworks": "torch"}));
    let spec = json!({"spec": {"template": {"spec": {"restartPolicy": "OnFailure"}}}});
    ns.create(&merged(job("j", 2, echo), spec));
    let send = |host: &str, word: &str| {
        let pod = name(&ns.pod_at(host)).to_owned();
        ns.wait_log(&pod, "main", "up");
        ns.exec(&pod, &["sh", "-c", &format!("echo {word} >/dev/shm/in")], "");
        pod
    };
    let say = |host: &str, word: &str| ns.wait_log(&send(host, word), "main", word);
    let command = |args: &[&str]| {
        let mut command = rollcall();
        command.env("KUBECONFIG", &viewer).args(["logs", "job/j"]).args(args);
        command
    };
    let logs = |args: &[&str]| Output::of(&mut command(args), "").success();

    [("j-1", "one"), ("j-0", "two"), ("j-1", "three")].into_iter().for_each(|(host, word)| say(host, word));
    let all = logs(&[]);
    assert_eq!(
        Vec::from_iter(all.lines().filter(|line| !line.ends_with("up"))),
        ["j-1 | one", "j-0 | two", "j-1 | three"]
    );
    assert_eq!(logs(&["--tail=1"]), "j-0 | two\nj-1 | three\n");
    assert_eq!(logs(&["--rank=0"]), "j-0 | up\nj-0 | two\n");
    let stamped = ns.kubectl(&["logs", "--timestamps", "--tail=1", name(&ns.pod_at("j-0"))], "").success();
    let [own, of_kubectl] = [logs(&["--rank=0", "--tail=1", "--timestamps"]).replace("j-0 | ", ""), stamped]
        .map(|line| line.split_once(' ').map(|(time, text)| (time.parse::<Timestamp>().unwrap(), text.to_owned())));
    assert_eq!(own.unwrap(), of_kubectl.unwrap());

    let mut follower = Process::start(&mut command(&["--follow", "--tail=1"]));
    follower.logs("j-1 | three");
    send("j-1", "3");
    wait_status(&viewer, &["job/j"], 0, &["Running, 1 restart", "Exited 3 | j-1: three"]);
    for kind in ["Pod", "ConfigMap", "Event"] {
        assert!(!json!(ns.list(kind, "")).to_string().contains("three"), "a {kind} holds text from the log");
    }
    assert_eq!(logs(&["--previous"]), "j-1 | up\nj-1 | one\nj-1 | three\n");
    follower.logs("j-1 | up");
    ns.delete("Pod", name(&ns.pod_at("j-0")));
    say("j-0", "four");
    wait_incidents(&viewer, "job/j", &["j-1 Exited", "j-0 Deleted"]);
    ["j-0", "j-1"].into_iter().for_each(|host| drop(send(host, "0")));
    assert!(follower.exit().success());
    let printed = follower.log();
    let lines = Vec::from_iter(printed.lines().filter(|line| line.starts_with("j-")));
    assert_eq!(lines, ["j-0 | two", "j-1 | three", "j-1 | up", "j-0 | up", "j-0 | four"]);
}
