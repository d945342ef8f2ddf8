//! Stopping programs under `restart`, compared with the same commands without Rollcall.

use crate::{support::batch::job, *};
use std::time::{Duration, SystemTime};

const TORCH_IMAGE: &str = "localhost/torch:e2e";
const GRACE: Duration = Duration::from_secs(12);
/// Keeps a pod's final status readable after the pod has been evicted.
const FINALIZER: &str = "example.com/keep";

/// Scripts as people write them, by name. `$TRAIN 1` runs a program whose save takes one second.
const FORMS: [(&str, &str); 9] = [
    ("exec", "exec $TRAIN 1"),
    ("next-step", "$TRAIN 1 && echo uploaded >>$RECORD"),
    ("pipe", "set -eo pipefail; $TRAIN 1 2>&1 | tee /tmp/log"),
    ("substitution", "exec $TRAIN 1 > >(tee /tmp/log)"),
    ("exit-trap", "trap 'echo cleanup >>$RECORD' EXIT; $TRAIN 1"),
    ("term-trap", "trap 'echo trap >>$RECORD; exit 9' TERM; $TRAIN 1"),
    ("forwarding", "trap 'echo trap >>$RECORD; kill $!; wait $!; exit' TERM; $TRAIN 1 & wait $!"),
    ("wrapper", "sh -c '$TRAIN 1; exit $?'; exit $?"),
    ("slow-save", "$TRAIN 900; echo done"),
];

/// How one container has ended.
#[derive(Debug)]
struct Outcome {
    exit_code: u64,
    /// The lines that the program and its script have recorded.
    record: Vec<String>,
}

/// Each of the [`FORMS`] twice: as a container of the Job `plain`, and as a Job of its own with `restart`.
struct Comparison(Sandbox);

impl Comparison {
    /// `exit_code` gives the code with which the program of the form at a position exits, if it does so by itself.
    fn start(name: &str, exit_code: impl Fn(usize) -> Option<usize>) -> Self {
        let ns = Sandbox::privileged(name);
        let pod = |annotations: Value| {
            let spec = json!({"terminationGracePeriodSeconds": GRACE.as_secs()});
            let pod = ns.with_shared_volume(template(TORCH_IMAGE, &[], annotations));
            merged(pod, json!({"metadata": {"finalizers": [FINALIZER]}, "spec": spec}))
        };
        let create = |name: &str, pod: Value, containers: Vec<Value>| {
            let pod = merged(pod, json!({"spec": {"containers": containers}}));
            ns.create(&merged(job(name, 1, pod), json!({"spec": {"backoffLimit": 0}})));
        };
        let container = |position: usize, job: &str| {
            let (form, script) = FORMS[position];
            let mut env = vec![
                json!({"name": "TRAIN", "value": "python -S /opt/stoppable.py"}),
                json!({"name": "RECORD", "value": format!("/shared/{job}.{form}")}),
            ];
            env.extend(exit_code(position).map(|code| json!({"name": "EXIT_CODE", "value": code.to_string()})));
            let own = json!({"name": form, "command": ["bash", "-c", script], "env": env});
            merged(pod(json!({}))["spec"]["containers"][0].take(), own)
        };
        create("plain", pod(json!({})), (0..FORMS.len()).map(|position| container(position, "plain")).collect());
        for (position, (form, _)) in FORMS.iter().enumerate() {
            create(form, pod(json!({"rollcall.dev/restart": "group"})), vec![container(position, form)]);
        }
        Self(ns)
    }

    /// Waits until both containers of a `form` have exited. The first outcome is the one without Rollcall.
    fn outcomes(&self, form: &str) -> [Outcome; 2] {
        ["plain", form].map(|job| {
            let exit_code = eventually(&format!("{form} to exit in the Job {job}"), || {
                let pod = self.0.list("Pod", &format!("job-name%3D{job}")).pop().unwrap_or_default();
                container_status(&pod, form)["state"]["terminated"]["exitCode"].as_u64().ok_or(pod["status"].clone())
            });
            Outcome { exit_code, record: self.0.shared_lines(&format!("{job}.{form}")) }
        })
    }
}

impl Drop for Comparison {
    fn drop(&mut self) {
        for pod in self.0.names("Pod", "") {
            let _ = self.0.try_patch("Pod", &pod, json!({"metadata": {"finalizers": null}}));
        }
    }
}

#[test]
fn a_command_that_ends_by_itself_has_the_same_outcome_with_and_without_restart() {
    let comparison = Comparison::start("stop-normal", |position| Some([3, 0, 3][position % 3]));
    for (form, _) in FORMS {
        let [plain, supervised] = comparison.outcomes(form);
        assert_eq!(plain.record[0], "finished");
        assert_eq!((supervised.exit_code, supervised.record), (plain.exit_code, plain.record), "{form}");
    }
}

#[test]
fn an_evicted_command_never_does_worse_with_restart() {
    let comparison = Comparison::start("stop-evicted", |_| None);
    let ns = &comparison.0;
    for (form, _) in FORMS {
        for job in ["plain", form] {
            until_eq(|| ns.shared_lines(&format!("{job}.{form}")), ["started"]);
        }
    }
    let evicted_at = SystemTime::now();
    ns.names("Pod", "").iter().for_each(|pod| ns.evict(pod));

    for (form, _) in FORMS {
        let [plain, supervised] = comparison.outcomes(form);
        let context = format!("{form}: {plain:?} without restart, and {supervised:?} with it");
        println!("{context}");
        assert!(plain.record.iter().all(|line| supervised.record.contains(line)), "{context}");
        assert!(!supervised.record.contains(&"uploaded".to_owned()), "{context}");
        // Without Rollcall, a script that ignores SIGTERM runs until it is killed.
        let was_killed = plain.exit_code == 137;
        assert!(supervised.exit_code == plain.exit_code || (was_killed && supervised.exit_code != 0), "{context}");
        if form != "slow-save" {
            let of_program = supervised.record.iter().filter(|line| !["trap", "cleanup"].contains(&line.as_str()));
            assert_eq!(Vec::from_iter(of_program), ["started", "SIGTERM", "saved"], "{context}");
        }
    }
    let [plain, supervised] = ["plain", "slow-save"].map(|job| {
        let heartbeat = fs::metadata(ns.shared_path(&format!("{job}.slow-save.alive"))).unwrap();
        heartbeat.modified().unwrap().duration_since(evicted_at).unwrap()
    });
    // The kubelet rounds the grace period to seconds.
    assert!(supervised + Duration::from_secs(1) >= plain.min(GRACE), "{supervised:?} against {plain:?}");
}

#[test]
fn training_loses_at_most_one_step_to_an_eviction_or_a_suspension() {
    let ns = Sandbox::privileged("stop-training");
    let annotations = json!({"rollcall.dev/frameworks": "torch", "rollcall.dev/restart": "group"});
    let command = ["bash", "-c", "export OUTPUT=/shared; source /shared/script"];
    let spec = json!({"spec": {"restartPolicy": "OnFailure", "terminationGracePeriodSeconds": 3600}});
    let trainer = merged(ns.with_shared_volume(template(TORCH_IMAGE, &command, annotations)), spec);
    let use_script = |script: &str| fs::write(ns.shared_path("script"), script).unwrap();
    let steps = |event: &str| -> Vec<u32> {
        ns.shared_lines("progress").iter().filter_map(|line| line.strip_prefix(event)?.trim().parse().ok()).collect()
    };
    let suspend = |suspend: bool| drop(ns.patch("Job", "j", json!({"spec": {"suspend": suspend}})));
    // Waits until the program has started this many times, and has then trained for a few steps.
    let wait_training = |starts: usize| {
        let resumed = until("training to resume", || steps("resumed"), |resumed| resumed.len() == starts)[starts - 1];
        until("a few steps", || steps("trained"), |trained| trained.last() >= Some(&(resumed + 3)));
    };
    let suspend_and_wait = || {
        suspend(true);
        until_eq(|| ns.names("Pod", ""), [""; 0]);
    };

    use_script("exec torchrun /opt/preempted.py");
    ns.create(&job("j", 2, trainer));
    wait_training(1);
    use_script("python /opt/preempted.py; echo done");
    ns.evict(name(&ns.pod_at("j-1")));
    wait_training(2);
    use_script("set -eo pipefail; torchrun /opt/preempted.py 2>&1 | tee /tmp/log");
    ns.evict(name(&ns.pod_at("j-0")));
    wait_training(3);
    suspend_and_wait();

    let (trained, saved) = (steps("trained"), steps("saved"));
    assert_eq!(trained, Vec::from_iter(1..=saved[2]), "no step is repeated or left unsaved");
    assert_eq!(steps("resumed"), [0, saved[0], saved[1]]);
}
