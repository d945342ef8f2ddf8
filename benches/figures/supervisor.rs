//! Benchmarks real `restart: group` agents on the loopback interface, with no API server.

use crate::support::{agents::Agents, *};
use std::{
    fs::{self, File},
    io::Read,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

const ROUNDS: usize = 3;
const REST: Duration = Duration::from_secs(10);
/// A program holds the pipe `alive` open for as long as it runs.
const PROGRAM: &str = "exec 3>alive; echo >&3; exec sleep 3600";
const CULPRIT: &str = "exec 3>alive; echo >&3; read -r _ <crash; exit 1";

/// An agent that runs with its own set of processes, as in a container.
struct Contained(Child);

impl Contained {
    fn start(group: &Agents, index: usize, script: &str) -> Self {
        let agent = group.command(index, 0, &[]);
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--pid", "--mount-proc", "--kill-child"]).arg(agent.get_program());
        command.args(agent.get_args()).args(["sh", "-c", script]).current_dir(group.path(""));
        command.envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Self(command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
    }

    fn agent(&self) -> u32 {
        let pid = self.0.id();
        fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().parse().unwrap()
    }

    /// The CPU time of the agent's threads.
    fn cpu(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.agent())).unwrap();
        let statistics = threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap());
        statistics.map(|line| Duration::from_nanos(line.split(' ').next().unwrap().parse().unwrap())).sum()
    }
}

impl Drop for Contained {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Measures how long a group takes to stop after a crash, and the agents' resource use before the crash.
pub fn stopping() {
    println!(
        "| members | all stopped after s | ratio | head's own MiB | worker's own MiB | head CPU % | worker CPU % |"
    );
    println!("|--:|--:|--:|--:|--:|--:|--:|");
    let mut smallest = None;
    for size in [100, 1000] {
        let mut rounds: Vec<_> = (0..ROUNDS).map(|_| round(size)).collect();
        rounds.sort_by_key(|(time, _)| *time);
        let (time, at_rest) = &rounds[ROUNDS / 2];
        let ratio = time.div_duration_f64(*smallest.get_or_insert(*time));
        println!("| {size} | {:.3} | {ratio:.1} | {at_rest} |", time.as_secs_f64());
    }
}

/// Measures how long the head takes to collect and merge the stacks of a group of Python programs.
pub fn stacks() {
    println!("| members | answered after s | ratio | head's own MiB |\n|--:|--:|--:|--:|");
    let mut smallest = None;
    for size in [100, 1000] {
        let group = Agents::new(size);
        let script = "exec python3 -S -c 'import time; time.sleep(3600)'";
        let members: Vec<_> = (0..size).map(|index| Contained::start(&group, index, script)).collect();
        // The head answers only within its own PID namespace.
        let query = || {
            let mut command = Command::new("nsenter");
            command.args(["--user", "--preserve-credentials", "--pid", "--target", &members[0].agent().to_string()]);
            command.arg(rollcall().get_program()).args(["agent", "stacks"]).env("ROLLCALL_POD_UID", group.uid(0, 0));
            let started = Instant::now();
            let stacks: serde_json::Value =
                serde_json::from_str(&Output::of(&mut command, "").stdout).unwrap_or_default();
            (started.elapsed(), list(&stacks["stacks"][0]["ranks"]).len())
        };
        until("every rank's stack", || query().1, |ranks| *ranks == size);
        let mut rounds = Vec::from_iter((0..ROUNDS).map(|_| query()));
        rounds.sort();
        let (time, ranks) = rounds[ROUNDS / 2];
        assert_eq!(ranks, size);
        let ratio = time.div_duration_f64(*smallest.get_or_insert(time));
        let memory = Process::memory_of(members[0].agent(), "RssAnon");
        println!("| {size} | {:.3} | {ratio:.1} | {memory:.1} |", time.as_secs_f64());
    }
}

fn round(size: usize) -> (Duration, String) {
    let group = Agents::new(size);
    Output::of(Command::new("mkfifo").args([group.path("alive"), group.path("crash")]), "").success();
    let script = |index| if index == size - 1 { CULPRIT } else { PROGRAM };
    let members: Vec<_> = (0..size).map(|index| Contained::start(&group, index, script(index))).collect();
    let mut alive = File::open(group.path("alive")).unwrap();
    alive.read_exact(&mut vec![0; size]).unwrap();

    let watched = [&members[0], &members[1]];
    let before = watched.map(Contained::cpu);
    sleep(REST);
    let [head_cpu, worker_cpu] = [0, 1].map(|at| 100.0 * (watched[at].cpu() - before[at]).div_duration_f64(REST));
    // The binary's pages are left out: the kernel can reclaim them, and maps more or fewer depending on its cache.
    let [head, worker] = watched.map(|member| Process::memory_of(member.agent(), "RssAnon"));

    let crashed = Instant::now();
    fs::write(group.path("crash"), "\n").unwrap();
    assert_eq!(alive.read(&mut [0]).unwrap(), 0);
    (crashed.elapsed(), format!("{head:.1} | {worker:.1} | {head_cpu:.3} | {worker_cpu:.3}"))
}
