//! Runs one of the user's probes, in a process that the kubelet starts.
//!
//! | Probe | What differs from the kubelet's own |
//! |---|---|
//! | Startup | The probe waits until the program has started, so the wait for other members is no failure. |
//! | Liveness | The probe passes while the program is not running, or is being stopped. |
//! | Readiness | The probe fails as soon as the group's attempt is over. |
//!
//! To fail readiness at once, the kubelet's own thresholds must be 1, and a probe must be running at all times. So each
//! readiness probe waits until the user's next check is due, and the user's thresholds are applied here.

use super::handler::{HandlerError, perform};
use crate::{
    agent::supervise::probe,
    contract::{
        pod::{AGENT_DIR, OWN_IPS_VARIABLE, UID_VARIABLE},
        serving::{Check, CheckKind, Handler},
        supervisor::ProbeKind,
    },
};
use serde::{Deserialize, Serialize};
use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};
use tokio::time::{self, Instant};

const STATE_FILE: &str = "probes.json";
/// The period that admission gives a readiness probe.
const KUBELET_PERIOD: Duration = Duration::from_secs(1);
/// The kubelet's timer keeps running while a startup probe waits, so it can start this many probes too early.
const EARLY_PROBES: u32 = 2;

/// A probe, and the pod in which it runs.
#[derive(clap::Args)]
pub struct Prober {
    #[command(flatten)]
    check: Check,
    #[arg(long, env = UID_VARIABLE)]
    uid: String,
    /// This pod's IPs, of which the first is probed
    #[arg(long, env = OWN_IPS_VARIABLE, value_delimiter = ',')]
    own_ips: Vec<IpAddr>,
    /// The supervisor's directory
    #[arg(long, default_value = AGENT_DIR)]
    state_dir: PathBuf,
}

/// What the probes know about one run of the program. Once the program has started, only the readiness probe writes it.
#[derive(Default, Deserialize, Serialize)]
struct State {
    started: Option<SystemTime>,
    /// When the user's readiness probe last began.
    checked: Option<SystemTime>,
    is_ready: bool,
    /// How many checks in a row have disagreed with `is_ready`.
    disagreements: u32,
}

/// Notes that the program starts now, and forgets the probes of any earlier run.
pub fn reset(state_dir: &Path) {
    // A file that cannot be replaced must not pass for this run's.
    let _ = fs::remove_file(state_dir.join(STATE_FILE));
    let _ = State { started: Some(SystemTime::now()), ..State::default() }.save(state_dir);
}

impl State {
    fn load(directory: &Path) -> Self {
        let json = fs::read(directory.join(STATE_FILE)).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    fn save(&self, directory: &Path) -> io::Result<()> {
        let file = directory.join(STATE_FILE);
        let draft = file.with_extension("new");
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(draft, file)
    }

    fn count(&mut self, has_passed: bool, check: &Check) {
        self.disagreements = if has_passed == self.is_ready { 0 } else { self.disagreements.saturating_add(1) };
        if self.disagreements >= if has_passed { check.successes } else { check.failures } {
            (self.is_ready, self.disagreements) = (has_passed, 0);
        }
    }
}

impl Prober {
    /// Returns an error if the kubelet is to count a failure.
    pub async fn run(&self) -> io::Result<()> {
        match self.check.kind {
            CheckKind::Startup => self.startup().await,
            CheckKind::Readiness => self.readiness().await,
            CheckKind::Liveness => self.liveness().await,
        }
    }

    async fn startup(&self) -> io::Result<()> {
        let (began, period) = (Instant::now(), seconds(self.check.period));
        probe::until(ProbeKind::Started, &self.uid, true).await;
        time::sleep(remaining(State::load(&self.state_dir).started, self.check.delay)).await;
        let mut retries = if began.elapsed() < probe::POLL_INTERVAL { 0 } else { EARLY_PROBES };
        loop {
            let next = time::sleep(period);
            match self.perform().await {
                Ok(()) => return Ok(()),
                Err(error) if retries == 0 => return Err(io::Error::other(error)),
                Err(_) => retries -= 1,
            }
            next.await;
        }
    }

    async fn liveness(&self) -> io::Result<()> {
        if !self.is_running() || !remaining(State::load(&self.state_dir).started, self.check.delay).is_zero() {
            return Ok(());
        }
        match self.perform().await {
            Err(HandlerError::Failed(error)) if self.is_running() => Err(error),
            _ => Ok(()),
        }
    }

    async fn readiness(&self) -> io::Result<()> {
        let (mut state, next_probe) = (State::load(&self.state_dir), Instant::now() + KUBELET_PERIOD);
        let was_ready = state.is_ready;
        let wait = remaining(state.started, self.check.delay).max(remaining(state.checked, self.check.period));
        let check = async {
            time::sleep(wait).await;
            (SystemTime::now(), self.perform().await)
        };
        // A pod that is not ready waits for its check in any case, because each failure causes a warning event.
        let mut outcome = Ok(());
        tokio::select! {
            biased;
            () = probe::until(ProbeKind::Ready, &self.uid, false), if state.is_ready => {}
            (began, result) = check => (state.checked, outcome) = (Some(began), result),
        }

        if !matches!(outcome, Err(HandlerError::NotRun(..))) {
            state.count(outcome.is_ok(), &self.check);
        }
        // With nothing new to report, keep watching the group until the kubelet starts the next probe.
        if was_ready && state.is_ready {
            let _ = time::timeout_at(next_probe, probe::until(ProbeKind::Ready, &self.uid, false)).await;
        }
        let is_running = self.is_running();
        state.is_ready &= is_running;
        // Without a file to count in, each check decides by itself.
        let is_ready = state.save(&self.state_dir).map_or(is_running && outcome.is_ok(), |()| state.is_ready);
        match outcome {
            _ if is_ready => Ok(()),
            _ if !is_running => Err(probe::not_running()),
            Err(error) => Err(io::Error::other(error)),
            Ok(()) => Err(io::Error::other("the probe has passed, but has not yet reached its successThreshold")),
        }
    }

    fn is_running(&self) -> bool {
        probe::holds(ProbeKind::Ready, &self.uid)
    }

    async fn perform(&self) -> Result<(), HandlerError> {
        let Check { handler, command, timeout, .. } = &self.check;
        let handler = handler.clone().unwrap_or_else(|| Handler::Exec(command.clone()));
        perform(&handler, pod_ip(&self.own_ips), seconds(*timeout)).await
    }
}

/// The address that the kubelet would connect to.
pub(super) fn pod_ip(own_ips: &[IpAddr]) -> IpAddr {
    own_ips.first().copied().unwrap_or(Ipv4Addr::LOCALHOST.into())
}

fn seconds(count: u32) -> Duration {
    Duration::from_secs(count.into())
}

/// How much is left of this many seconds from `start`. Nothing is, if the clock has been set back.
fn remaining(start: Option<SystemTime>, count: u32) -> Duration {
    start.and_then(|start| seconds(count).checked_sub(start.elapsed().ok()?)).unwrap_or_default()
}
