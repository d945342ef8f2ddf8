//! The loop that turns signals, lines and time into a [`Member`]'s events, and carries out its actions.

use super::{
    barrier::{HeadWatch, Members},
    clock::{self, Silence},
    config::Config,
    group::{Action, Ending, Event, Head, Loss, Member, Order, Report},
    net::{self, Joined, Server},
    program::{self, Output, Program},
    started,
    words::{self, log},
};
use crate::{
    agent::{
        barrier::{Conditions, Pending, TimedOut, Wait},
        child,
    },
    contract::{
        pod::{ATTEMPT_VARIABLE, OWN_IPS_VARIABLE, UID_VARIABLE},
        termination::{ExitReason, TerminationRecord},
    },
};
use futures::{StreamExt, future::LocalBoxFuture};
use rustix::process::{self, Resource, Rlimit, Signal};
use std::{
    collections::VecDeque,
    future, io,
    os::unix::net::UnixDatagram,
    time::{Duration, Instant, SystemTime},
};
use tokio::{task, time};

/// How often it looks at its barrier, its program's output and its wait.
const TICK: Duration = Duration::from_secs(1);
/// A shorter wait is not worth a line in the program's log.
const BRIEF_WAIT: Duration = Duration::from_secs(5);
/// The members of a large group try to join less often.
const PAUSE_PER_MEMBER: Duration = Duration::from_millis(1);

/// Supervises until the container is to end, and returns its exit status.
pub async fn run(config: &Config) -> io::Result<u8> {
    let mut supervisor = Supervisor::new(config);
    let outcome = supervisor.run().await;
    if let Err(error) = &outcome {
        let has_timed_out = error.get_ref().is_some_and(|error| error.is::<TimedOut>());
        let reason = if has_timed_out { ExitReason::WaitTimeout } else { ExitReason::Error };
        let record = TerminationRecord::new(reason, Some(error.to_string()));
        words::leave_message(&config.flags.termination_log, &record, None);
    }
    outcome
}

struct Supervisor<'a> {
    config: &'a Config,
    member: Member,
    events: VecDeque<Event>,
    life: u64,
    /// The limit on open files that the container was given. The head needs more.
    open_files: Rlimit,
    joining: Option<LocalBoxFuture<'a, Result<Joined, Pending>>>,
    joined: Option<Joined>,
    /// Whether this container has ever been let in, and so has the wait of `wait-for` behind it.
    has_arrived: bool,
    head_watch: HeadWatch,
    /// The signal by which the kubelet stops this container.
    stop_signal: Signal,
    program: Option<Program>,
    output: Option<Output>,
    silence: Option<Silence>,
    wait: Wait,
    started: Option<UnixDatagram>,
}

impl<'a> Supervisor<'a> {
    fn new(config: &'a Config) -> Self {
        Self {
            config,
            member: Member::new(config.flags.grace(), config.flags.serves),
            events: VecDeque::new(),
            life: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64,
            open_files: process::getrlimit(Resource::Nofile),
            joining: None,
            joined: None,
            has_arrived: false,
            head_watch: HeadWatch::default(),
            stop_signal: Signal::TERM,
            program: None,
            output: None,
            silence: None,
            wait: Wait::new(config.flags.wait_timeout),
            started: None,
        }
    }

    async fn run(&mut self) -> io::Result<u8> {
        let mut signals = child::signals()?;
        let mut ticks = clock::ticks(TICK);
        if self.config.flags.head {
            self.lead()?;
        }
        loop {
            if self.member.seeks_head() && self.joining.is_none() {
                self.seek_head(Duration::ZERO);
            }
            tokio::select! {
                biased;
                Some(signal) = signals.next() => self.on_signal(signal)?,
                order = next_order(&mut self.joined) => self.on_order(order),
                outcome = outcome(&mut self.joining) => self.on_joining(outcome),
                () = clock::sleep_until(self.member.wakes_at()) => self.events.push_back(Event::Woke),
                _ = ticks.tick() => self.on_tick().await?,
            }
            while let Some(event) = self.events.pop_front() {
                if !self.member.is_waiting() {
                    self.wait = Wait::new(self.config.flags.wait_timeout);
                }
                for action in self.member.on(event, Instant::now()) {
                    if let Some(status) = self.carry_out(action).await? {
                        return Ok(status);
                    }
                }
            }
        }
    }

    fn lead(&self) -> io::Result<()> {
        let Config { flags, pod, port, .. } = self.config;
        process::setrlimit(Resource::Nofile, Rlimit { current: self.open_files.maximum, ..self.open_files })?;
        let head = Head::new(flags.index, flags.size, self.config.flags.grace());
        task::spawn(Server::listen(head, Members::new(pod.barrier()), &pod.own_ips, port.get())?);
        Ok(())
    }

    fn seek_head(&mut self, after: Duration) {
        let Self { config, life, has_arrived, .. } = *self;
        self.joining = Some(Box::pin(async move {
            time::sleep(after).await;
            if !has_arrived {
                let own_name =
                    Conditions { own_address: Some(config.flags.own_address.clone()), ..Conditions::default() };
                config.pod.check(&config.uid, &own_name).await?;
            }
            net::join(config, life).await
        }));
    }

    fn on_joining(&mut self, outcome: Result<Joined, Pending>) {
        match outcome {
            Ok(joined) => {
                (self.joining, self.joined, self.has_arrived) = (None, Some(joined), true);
                self.wait.reason = "waiting for the head to start the next attempt".to_owned();
                self.events.push_back(Event::Joined);
            }
            Err(pending) => {
                let pause = self.wait.back_off(pending);
                self.seek_head(pause + PAUSE_PER_MEMBER * self.config.flags.size.try_into().unwrap_or_default());
            }
        }
    }

    fn on_signal(&mut self, signal: Signal) -> io::Result<()> {
        match (signal, &mut self.program) {
            (Signal::CHILD, Some(program)) => self.events.extend(program.reap()?),
            (Signal::CHILD, None) => program::reap_orphans(),
            // An image may name another stop signal. But SIGQUIT also asks a running JVM for its threads.
            (Signal::TERM | Signal::INT, _) | (Signal::QUIT, None) => {
                self.stop_signal = signal;
                self.events.push_back(Event::Terminated);
            }
            (_, Some(program)) => program.signal(signal),
            (_, None) => {}
        }
        if matches!(self.events.back(), Some(Event::Cleared)) {
            self.program = None;
        }
        Ok(())
    }

    fn on_order(&mut self, order: Result<Order, Loss>) {
        match order {
            Ok(Order::Stop { culprit, failure }) if culprit != self.config.flags.index => {
                log(&format!("rollcall: the attempt is over, since {}", words::why_stopping(culprit, failure)));
            }
            Ok(Order::Waiting { count, first }) => {
                let size = self.config.flags.size;
                self.wait.reason = format!("waiting for {count} of {size} members to be ready; member {first} is not");
            }
            Ok(Order::Start { .. } | Order::Stop { .. } | Order::Hurry | Order::Dismiss { .. } | Order::Finish) => {}
            Err(loss) => return self.lose_head(loss),
        }
        self.events.extend(order.map(Event::Ordered));
    }

    fn lose_head(&mut self, loss: Loss) {
        if self.member.is_running() {
            let cause = if loss == Loss::Closed { "the head is gone" } else { "the head's host does not answer" };
            log(&format!("rollcall: the attempt is over, since {cause}"));
        }
        self.joined = None;
        self.events.push_back(Event::Lost(loss));
    }

    async fn on_tick(&mut self) -> io::Result<()> {
        if let (Some(silence), Some(output), true) = (&mut self.silence, &self.output, self.member.is_running())
            && let Some(is_quiet) = silence.tick(TICK, output.has_grown())
        {
            self.report(Report::Output { is_quiet }).await;
        }
        if let Some(event) =
            self.head_watch.news(self.config.pod.barrier().head(), self.joined.as_ref().map(|joined| joined.head))
        {
            self.events.push_back(event);
            return Ok(());
        }
        if !self.member.is_waiting() {
            return Ok(());
        }
        if self.wait.elapsed() >= BRIEF_WAIT {
            self.wait.reason_to_log().inspect(|reason| log(&format!("rollcall: {reason}")));
        }
        self.wait.check_timeout().map_err(io::Error::other)
    }

    /// Returns the container's exit status, if the `action` ends it.
    async fn carry_out(&mut self, action: Action) -> io::Result<Option<u8>> {
        match (action, &mut self.program) {
            (Action::Report(report), _) => self.report(report).await,
            (Action::Disconnect, _) => self.joined = None,
            (Action::Start { attempt }, _) => self.start(attempt)?,
            (Action::Terminate, Some(program)) => program.signal(self.stop_signal),
            (Action::TerminateAll, Some(program)) => program.signal_all(Signal::TERM),
            (Action::KillAll, Some(program)) => program.signal_all(Signal::KILL),
            (Action::Terminate | Action::TerminateAll | Action::KillAll, None) => {}
            (Action::Exit { status, ending }, _) => {
                self.write_termination_message(ending);
                return Ok(Some(status));
            }
        }
        Ok(None)
    }

    async fn report(&mut self, report: Report) {
        // Orders may still be there to read from a connection that was closed.
        if let Some(joined) = &mut self.joined
            && joined.link.outgoing.send(&report).await == Err(Loss::Unanswered)
        {
            self.lose_head(Loss::Unanswered);
        }
    }

    fn start(&mut self, attempt: u32) -> io::Result<()> {
        let Config { command: argv, flags, uid, .. } = self.config;
        if attempt > 0 {
            log(&format!("rollcall: attempt {attempt} begins"));
        }
        words::clear_message(&flags.termination_log);
        let program = argv.first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = child::command(program.as_ref(), argv, self.open_files.current)?;
        command.env(ATTEMPT_VARIABLE, attempt.to_string()).env_remove(UID_VARIABLE).env_remove(OWN_IPS_VARIABLE);
        (self.program, self.output) = Some(Program::start(command)?).unzip();
        self.silence = flags.silence_timeout.map(Silence::new);
        if self.started.is_none() {
            self.started = Some(started::announce(uid)?);
        }
        Ok(())
    }

    fn write_termination_message(&self, ending: Ending) {
        self.output.as_ref().inspect(|output| output.drain());
        if let Some(record) = words::record(ending) {
            record.message.as_ref().inspect(|message| log(&format!("rollcall: {message}")));
            words::leave_message(&self.config.flags.termination_log, &record, self.output.as_ref());
        }
    }
}

async fn next_order(joined: &mut Option<Joined>) -> Result<Order, Loss> {
    match joined {
        Some(joined) => joined.link.incoming.receive().await,
        None => future::pending().await,
    }
}

async fn outcome<T>(task: &mut Option<LocalBoxFuture<'_, T>>) -> T {
    match task {
        Some(task) => task.await,
        None => future::pending().await,
    }
}
