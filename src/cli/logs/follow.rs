//! Following a job's logs, as its containers are restarted and its pods replaced.
//!
//! A few dozen logs are streamed. In a larger job, the remaining logs are polled for new lines in turn.

use super::{
    backlog::MAX_CONNECTIONS,
    lines::{Line, Prefix},
    sources::{LogFilter, Source},
};
use crate::{
    cli::status::{Error, Scope, Target, find_job},
    live::{cache::Object, job::LiveJob},
};
use futures::{StreamExt, stream::FuturesUnordered};
use kube::api::LogParams;
use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
    pin::pin,
    rc::Rc,
    time::Duration,
};
use tokio::{
    sync::{Semaphore, mpsc},
    time::{sleep, timeout},
};

/// How many logs are streamed at a time.
const MAX_STREAMS: usize = 48;
/// How often the job is polled for new pods and container restarts.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// A restarting JobSet briefly has no Jobs. If the caller may not read the JobSet itself, it counts as deleted after
/// this many failed polls.
const MAX_FAILED_POLLS: u32 = 3;
/// Lines that arrive within this window are sorted by timestamp.
const REORDER_WINDOW: Duration = Duration::from_millis(200);
/// How many lines may be buffered for sorting.
const MAX_BUFFERED_LINES: usize = 1024;

/// Prints the lines after those already `read`, until the job has finished or is deleted.
pub async fn print(
    scope: Scope<'_>,
    target: &Target,
    filter: LogFilter,
    read: Vec<Source>,
    prefix: Prefix,
) -> io::Result<()> {
    let (lines, arrivals) = mpsc::channel(MAX_BUFFERED_LINES);
    let reading = async {
        follow_logs(scope, target, filter, read, lines).await;
        Ok(())
    };
    tokio::try_join!(reading, print_in_order(arrivals, prefix)).map(drop)
}

async fn print_in_order(mut arrivals: mpsc::Receiver<(Rc<str>, Line)>, prefix: Prefix) -> io::Result<()> {
    let mut buffered = Vec::new();
    while arrivals.recv_many(&mut buffered, MAX_BUFFERED_LINES).await > 0 {
        let gather = async {
            while let room @ 1.. = MAX_BUFFERED_LINES - buffered.len()
                && arrivals.recv_many(&mut buffered, room).await > 0
            {}
        };
        let _ = timeout(REORDER_WINDOW, gather).await;
        buffered.sort_by_key(|(_, line)| line.time);
        let mut out = io::BufWriter::new(io::stdout().lock());
        buffered.drain(..).try_for_each(|(member, line)| line.print(&member, prefix, &mut out))?;
        out.flush()?;
    }
    Ok(())
}

/// The followed logs, keyed by pod name. A pod that reuses an earlier pod's name resumes after that pod's last line.
#[derive(Default)]
struct Followed {
    idle: HashMap<String, Source>,
    busy: HashSet<String>,
    /// The pods that had been replaced before the command began, by UID.
    skipped: Option<HashSet<String>>,
    /// The idle logs that have been read to the end at least once since following began.
    drained: HashSet<String>,
}

async fn follow_logs(
    scope: Scope<'_>,
    target: &Target,
    filter: LogFilter,
    read: Vec<Source>,
    lines: mpsc::Sender<(Rc<str>, Line)>,
) {
    let idle = read.into_iter().map(|source| (source.pod.key.name.clone(), source)).collect();
    let mut followed = Followed { idle, ..Followed::default() };
    let [streams, poll_permits] = [MAX_STREAMS, MAX_CONNECTIONS].map(Semaphore::new);
    let read = async |mut source: Source, may_stream: bool| {
        let stream = streams.try_acquire().ok().filter(|_| may_stream);
        let _poll_permit = if stream.is_none() { poll_permits.acquire().await.ok() } else { None };
        let member = source.member.clone();
        let send = async |line| _ = lines.send((member.clone(), line)).await;
        if source.is_previous {
            source.read(scope.cluster, LogParams::default(), send).await;
            source.is_previous = false;
        }
        source.read(scope.cluster, LogParams { follow: stream.is_some(), ..LogParams::default() }, send).await;
        source
    };

    let mut reads = FuturesUnordered::new();
    let mut pause = Duration::ZERO;
    let mut failed_polls: u32 = 0;
    loop {
        let mut poll = pin!(async move {
            sleep(pause).await;
            find_job(scope, target).await
        });
        let job = loop {
            tokio::select! {
                job = &mut poll => break job,
                Some(source) = reads.next() => followed.put_back(source),
            }
        };
        pause = POLL_INTERVAL;
        failed_polls = if job.is_ok() { 0 } else { failed_polls.saturating_add(1) };
        let job = match job {
            Ok(job) => job,
            Err(error) if error.may_mean_absence_of(target) && failed_polls >= MAX_FAILED_POLLS => break,
            Err(Error::NotFound { .. }) => break,
            Err(error) => {
                if failed_polls == MAX_FAILED_POLLS {
                    let _ = writeln!(io::stderr(), "rollcall: retrying after an error: {error}");
                }
                continue;
            }
        };
        let has_ended = job.state().is_final();
        reads.extend(followed.take_due(&job, filter).into_iter().map(|source| read(source, !has_ended)));
        if has_ended {
            break;
        }
    }
    // A worker and its log stream may keep running after the job has finished.
    let _ = timeout(POLL_INTERVAL, async { while reads.next().await.is_some() {} }).await;
    while poll_permits.available_permits() < MAX_CONNECTIONS && reads.next().await.is_some() {}
}

impl Followed {
    /// The logs of `job` that may have new lines, and are not being read.
    fn take_due(&mut self, job: &LiveJob, filter: LogFilter) -> Vec<Source> {
        let pods = || filter.members(job).flat_map(|member| member.pods.iter().map(move |pod| (member, pod)));
        let skipped = self.skipped.get_or_insert_with(|| {
            let is_old = |pod: &&Rc<Object>| !self.idle.contains_key(&pod.key.name) && pod.live_pod().is_none();
            pods().map(|(_, pod)| pod).filter(is_old).map(|pod| pod.uid.clone()).collect()
        });
        let mut due = Vec::new();
        let mut idle = HashMap::new();
        for (member, pod) in pods().filter(|(_, pod)| !skipped.contains(&pod.uid)) {
            let name = &pod.key.name;
            if self.busy.contains(name) {
                continue;
            }
            let source = self.idle.remove(name).unwrap_or_else(|| Source::new(member, pod));
            let latest_run = |pod: &Object| pod.pod()?.runs.first().copied();
            let is_unchanged = source.pod.uid == pod.uid && latest_run(&source.pod) == latest_run(pod);
            let is_drained = self.drained.contains(name) && is_unchanged;
            if latest_run(pod).is_some_and(|run| run.exit.is_none() || !is_drained) {
                self.busy.insert(name.clone());
                // The end of a container run that was not streamed is available only as the previous log.
                let number = |pod: &Object| latest_run(pod).map_or(0, |run| run.number);
                let is_previous = source.pod.uid == pod.uid && number(&source.pod) < number(pod);
                due.push(Source { pod: pod.clone(), is_previous, ..source });
            } else {
                idle.insert(name.clone(), source);
            }
        }
        self.drained.retain(|name| idle.contains_key(name));
        self.idle = idle;
        due
    }

    fn put_back(&mut self, source: Source) {
        let name = source.pod.key.name.clone();
        self.busy.remove(&name);
        self.drained.insert(name.clone());
        self.idle.insert(name, source);
    }
}
