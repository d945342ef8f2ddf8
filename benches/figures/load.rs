//! Runs a burst of h2load against a webhook, and measures the webhook's CPU time and latency.

use crate::support::*;
use std::{
    fs,
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

pub const JSON: &str = "application/json";

/// A webhook to put under load, and the process whose CPU time is counted.
pub struct Target {
    pub url: String,
    pub pid: u32,
}

/// What one burst measured. Times are in µs, and `cpu` is for one review.
#[derive(Clone, Copy)]
pub struct Figures {
    pub cpu: f64,
    pub per_second: f64,
    pub p50: f64,
    pub p99: f64,
}

/// The outcome of one request.
pub struct Reply {
    /// The HTTP status, or 0 if there was no response.
    pub status: u16,
    pub micros: f64,
}

impl Target {
    /// The mutating pod webhook of a Rollcall server.
    pub fn of(server: &Rollcall) -> Self {
        Self { url: format!("https://{}/mutate--v1-pod", server.address), pid: server.process.id() }
    }

    /// Runs h2load over HTTP/1.1, which is what the API server speaks to a Service.
    pub fn send(&self, body: &Path, options: &str) -> Vec<Reply> {
        self.h2load(body, &format!("--h1 {options}"))
    }

    /// Runs h2load with `options`, which are separated by spaces.
    pub fn h2load(&self, body: &Path, options: &str) -> Vec<Reply> {
        let log = tempfile::NamedTempFile::new().unwrap();
        let mut h2load = Command::new("h2load");
        h2load.args(options.split(' ')).arg("--data").arg(body).arg("--log-file").arg(log.path());
        h2load.args(["--header", &format!("content-type: {JSON}"), &self.url]);
        assert!(h2load.output().expect("h2load, from the package nghttp2-client").status.success());
        let row = |line: &str| {
            let columns: Vec<_> = line.split('\t').collect();
            Reply { status: columns[1].parse().unwrap_or(0), micros: columns[2].parse().unwrap() }
        };
        fs::read_to_string(log.path()).unwrap().lines().map(row).collect()
    }

    /// Sends `body` repeatedly, as fast as the server responds. Every response must have the status 200.
    pub fn measure(&self, body: &Path, connections: u32, duration: Duration) -> Figures {
        let cpu_before = Process::cpu_of(self.pid);
        let start = Instant::now();
        let replies = self.send(body, &format!("--clients {connections} --duration {}ms", duration.as_millis()));
        let cpu = Process::cpu_of(self.pid) - cpu_before;
        let elapsed = start.elapsed().min(duration);

        let all_succeeded = replies.iter().all(|reply| reply.status == 200);
        assert!(!replies.is_empty() && all_succeeded, "{} did not respond to every request with 200", self.url);
        let times: Vec<_> = replies.iter().map(|reply| reply.micros).collect();
        let count = replies.len() as f64;
        Figures {
            cpu: cpu.as_micros() as f64 / count,
            per_second: count / elapsed.as_secs_f64(),
            p50: percentile(&times, 50),
            p99: percentile(&times, 99),
        }
    }
}

/// The value that `percent` of `values` lie below.
pub fn percentile(values: &[f64], percent: usize) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() * percent / 100]
}

/// Each figure's median over the rounds.
pub fn median(rounds: &[Figures]) -> Figures {
    let of = |figure: fn(&Figures) -> f64| percentile(&rounds.iter().map(figure).collect::<Vec<_>>(), 50);
    Figures { cpu: of(|f| f.cpu), per_second: of(|f| f.per_second), p50: of(|f| f.p50), p99: of(|f| f.p99) }
}
