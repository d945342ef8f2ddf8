//! A real DDP program under `restart: group`, through every kind of failure.

use super::{Outage, frozen_kubelet::FrozenKubeletScenario};
use crate::{
    restart::{container_run, last_record, supervised},
    support::{agents::STAND_IN, batch::job, jobs::uid, user::wait_incidents},
    *,
};
use rustix::process::{Pid, Signal, kill_process};

const HOSTS: [&str; 3] = ["train-0", "train-1", "train-2"];
const FAULTS: u32 = 6;

/// A Job of three pods that pauses for a fault in each of its first `faults` attempts.
fn training(name: &str, faults: u32) -> Value {
    let annotations = json!({"rollcall.dev/frameworks": "torch", "rollcall.dev/restart": "group"});
    let trainer = template("localhost/torch:e2e", &["torchrun", "/opt/train.py", &faults.to_string()], annotations);
    job(name, 3, merged(trainer, json!({"spec": {"restartPolicy": "OnFailure", "terminationGracePeriodSeconds": 5}})))
}

/// A Job whose pods the test places.
fn unplaced(job: Value) -> Value {
    merged(job, json!({"spec": {"template": {"spec": {"schedulerName": "none"}}}}))
}

/// Sends a signal to a pod's agent from the host, because PID 1 of a container cannot be killed or stopped from inside
/// it.
fn signal_agent(pod: &Value, signal: Signal) {
    let has = |pid: &i32, file: &str, message: &str| {
        fs::read(format!("/proc/{pid}/{file}")).is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(message))
    };
    let mut pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let agent = pids.find(|pid| has(pid, "cmdline", "\0supervise\0") && has(pid, "environ", uid(pod)));
    kill_process(Pid::from_raw(agent.expect("the pod's agent")).unwrap(), signal).unwrap();
}

/// The Job `train`, between two faults.
struct Training<'a> {
    ns: &'a Sandbox,
    attempt: u32,
    pods: [Value; 3],
}

impl<'a> Training<'a> {
    /// Starts the Job with its head on `node-1` and its last member on `node-2`.
    fn start(ns: &'a Sandbox) -> Self {
        ns.create(&unplaced(training("train", FAULTS)));
        for (host, node) in HOSTS.into_iter().zip([NODES[1], CONTROL_NODE, NODES[2]]) {
            ns.bind_pod(name(&ns.pod_at(host)), node);
        }
        Self { ns, attempt: 0, pods: ns.wait_all_logged(HOSTS, "attempt 0 has gone from step 0 to 10") }
    }

    fn ask_for(&self, fault: &str, index: usize) {
        self.ns.exec(name(&self.pods[index]), &["sh", "-c", "cat >/tmp/draft && mv /tmp/draft /tmp/fault"], fault);
    }

    /// Waits for the next pod of `index`, and puts it on `node`.
    fn place_replacement(&self, index: usize, node: &str) {
        let pod = until("a replacement", || self.ns.pod_at(HOSTS[index]), |pod| uid(pod) != uid(&self.pods[index]));
        self.ns.bind_pod(name(&pod), node);
    }

    /// Waits for the next attempt, which must resume from a checkpoint. Returns the one member whose container exited.
    #[track_caller]
    fn resumed(&mut self) -> usize {
        let checkpoint = 10 * (self.attempt + 1) / 7 * 7;
        self.attempt += 1;
        let message = format!("attempt {} has gone from step {checkpoint} to", self.attempt);
        let look = || {
            let after = self.ns.wait_all_logged(HOSTS, &message);
            let has_ended = |index: &usize| container_run(&after[*index]) != container_run(&self.pods[*index]);
            ((0..3).filter(has_ended).collect::<Vec<usize>>(), after)
        };
        // A container's log can be ahead of its pod's status.
        let (ended, after) = until("a new container", look, |(ended, _)| !ended.is_empty());
        assert_eq!(ended.len(), 1, "the containers of {ended:?} have ended");
        self.pods = after;
        ended[0]
    }
}

/// The digest that all three pods of a Job have printed.
fn final_weights(ns: &Sandbox, job: &str) -> String {
    assert!(ns.job_outcome(job));
    let look = || {
        let pods = ns.list("Pod", &format!("job-name%3D{job}")).into_iter();
        let logs = pods.filter(|pod| pod["status"]["phase"] == "Succeeded").map(|pod| ns.logs(name(&pod), "main"));
        Vec::from_iter(logs.filter_map(|log| Some(log.split_once("weights ")?.1.get(..64)?.to_owned())))
    };
    let digests = until("a digest from each pod", look, |digests| digests.len() == 3);
    assert_eq!(digests, [&*digests[0]; 3]);
    digests[0].clone()
}

/// Starts a Job of stub programs on these `nodes`. Its pods are not evicted if their node is lost.
fn bystanders(ns: &Sandbox, job_name: &str, nodes: [&str; 2]) -> [Value; 2] {
    let staying = json!({"spec": {"tolerations": [{"operator": "Exists"}]}});
    ns.create(&unplaced(job(job_name, 2, merged(supervised(STAND_IN, "OnFailure"), staying))));
    let hosts = [0, 1].map(|index| format!("{job_name}-{index}"));
    hosts.iter().zip(nodes).for_each(|(host, node)| ns.bind_pod(name(&ns.pod_at(host)), node));
    ns.wait_all_logged(hosts.each_ref().map(String::as_str), "started 0")
}

#[test]
fn training_reaches_the_same_weights_and_each_incident_costs_one_failure() {
    super::assert_alone();
    let ns = Sandbox::baseline("restart-training");
    let healed = bystanders(&ns, "healed", [CONTROL_NODE, NODES[1]]);
    let stopped = bystanders(&ns, "stopped", [CONTROL_NODE, NODES[2]]);
    let mut train = Training::start(&ns);

    train.ask_for("raise", 2);
    assert_eq!(train.resumed(), 2);
    assert_has(&last_record(&train.pods[2]).to_string(), &["ProgramFailed", "ValueError at train.py:"]);
    assert!(!train.pods[2].to_string().contains("is not a number"), "the log's text must stay out of the pod's status");

    signal_agent(&train.pods[0], Signal::KILL);
    assert_eq!(train.resumed(), 0);

    train.ask_for("hang", 2);
    let first_to_time_out = train.resumed();
    assert_ne!(first_to_time_out, 2, "the members that wait for the hung member fail first");

    ns.evict(name(&train.pods[1]));
    train.place_replacement(1, CONTROL_NODE);
    assert_eq!(train.resumed(), 1);

    // The network partition lasts over a minute. Use that time to stop another job's head, and to run the reference
    // job.
    signal_agent(&stopped[0], Signal::STOP);
    let partition = LostNode::unplug(NODES[1]);
    ns.create(&merged(training("calm", 0), json!({"spec": {"template": on_node(CONTROL_NODE, json!({}))}})));
    train.place_replacement(0, CONTROL_NODE);
    assert_eq!(train.resumed(), 0);
    drop(partition);
    signal_agent(&stopped[0], Signal::CONT);

    let after = ns.wait_all_logged(["healed-0", "healed-1"], "started 1");
    assert_eq!(
        [container_run(&after[0]), container_run(&after[1])],
        [container_run(&healed[0]), (uid(&healed[1]).to_owned(), 1)]
    );
    assert_eq!(last_record(&after[1])["reason"], "Partitioned");
    until_eq(|| stopped.each_ref().map(|pod| ns.logs(name(pod), "main")), ["started 0\n"; 2]);
    {
        let _outage = Outage::begin();
        ns.signal(&stopped[0], "USR1");
        ns.wait_all_logged(["stopped-0", "stopped-1"], "started 1");
    }

    // Recovering from the power-off takes over a minute too, and the other node's kubelet is frozen for that time.
    let scenario = FrozenKubeletScenario::start(NODES[1]);
    let (freeze, power) = (LostNode::freeze_kubelet(NODES[1]), LostNode::power_off(NODES[2]));
    freeze.wait_unreachable();
    scenario.assert_blocked();
    train.place_replacement(2, CONTROL_NODE);
    until_eq(|| ns.get("Job", "train")["status"]["succeeded"].take(), 3);
    scenario.assert_nothing_has_changed();
    drop((freeze, power));
    scenario.assert_after_recovery();
    assert_eq!(final_weights(&ns, "train"), final_weights(&ns, "calm"));
    assert_eq!(
        [0, 1].map(|index| container_run(&ns.get("Pod", name(&train.pods[index])))),
        [0, 1].map(|index| container_run(&train.pods[index]))
    );
    assert_eq!(ns.get("Job", "train")["status"]["failed"], 3);

    let hang = format!("train-{first_to_time_out} Exited");
    let culprits =
        ["train-2 Exited", "train-0 Exited", &hang, "train-1 Evicted", "train-0 NodeLost", "train-2 NodeLost"];
    let incidents = wait_incidents(&ns.user_with("view"), "job/train", &culprits);
    assert_has(text(&incidents[0]["error"]), &["ValueError at train.py:"]);
}
