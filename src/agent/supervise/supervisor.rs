//! The loop that turns signals, orders and time into a [`Member`]'s events, and carries out its actions.

use super::{
    barrier::{self, HeadWatch, MemberList},
    clock,
    config::Config,
    group::{Action, Epoch, Event, Head, Loss, Member},
    head_address::{self, Invocation},
    history::History,
    log,
    net::{Client, Server},
    probe::Condition,
    program::{self, Output, Program},
    progress::Progress,
    serving::{
        check,
        pre_stop::{HookEvent, PreStop},
    },
};
use crate::{
    agent::{
        barrier::{Conditions, Pending, TimedOut, Wait},
        child,
    },
    contract::{
        awaited::{Awaited, FINISH},
        error_output::ATTEMPT_LINE,
        pod::{ATTEMPT_VARIABLE, OWN_IPS_VARIABLE, PORT_VARIABLE, UID_VARIABLE},
        protocol::{Order, Report},
        supervisor::ProbeKind,
        termination::ExitReason,
    },
};
use futures::{StreamExt, future::LocalBoxFuture};
use k8s_openapi::jiff::Timestamp;
use rustix::process::{self, Resource, Rlimit, Signal};
use std::{
    collections::VecDeque,
    future, io,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};
use tokio::{task, time};

/// How often the supervisor checks its start barrier, its program's output and its wait.
const TICK: Duration = Duration::from_secs(1);
/// How often it checks on a program that is stopping.
const STOP_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A shorter wait is not worth a line in the program's log.
const BRIEF_WAIT: Duration = Duration::from_secs(5);
/// The members of a large group try to join less often.
const PAUSE_PER_MEMBER: Duration = Duration::from_millis(1);
/// How long to wait for the rest of a program's output before exiting.
const EXIT_DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
/// A head under a `postStart` hook that has rejected this many connections takes its member list to be out of date.
const MAX_UNLISTED: u32 = 100;

/// Supervises until the container is to exit, and returns its exit code.
pub async fn run(config: &Config) -> io::Result<u8> {
    let mut supervisor = Supervisor::new(config);
    let outcome = supervisor.run().await;
    if let Err(error) = &outcome {
        let has_timed_out = error.get_ref().is_some_and(|error| error.is::<TimedOut>());
        let reason = if has_timed_out { ExitReason::WaitTimeout } else { ExitReason::Error };
        supervisor.history.write_termination_message(reason, Some(error.to_string()), None);
    }
    outcome
}

struct Supervisor<'a> {
    config: &'a Config,
    member: Member,
    events: VecDeque<Event>,
    history: History<'a>,
    /// Tells this run of the container from others in the same pod.
    container: u64,
    /// The container's limit on open files, which the program keeps. The head's agent needs more.
    open_files: Rlimit,
    /// Whether this agent is the head's, and is not listening yet.
    must_listen: bool,
    /// See [`MAX_UNLISTED`].
    unlisted: Arc<AtomicU32>,
    joining: Option<LocalBoxFuture<'a, Result<Client, Pending>>>,
    client: Option<Client>,
    /// Whether this container has passed the start barrier.
    has_joined: bool,
    head_watch: HeadWatch,
    /// The signal with which the kubelet stops this container.
    stop_signal: Signal,
    program: Option<Program>,
    output: Option<Output>,
    progress: Option<Progress>,
    /// Whether the log says that the stacks cannot be read.
    has_explained_stacks: bool,
    wait: Wait,
    started: Condition,
    ready: Condition,
    pre_stop: PreStop,
}

impl<'a> Supervisor<'a> {
    fn new(config: &'a Config) -> Self {
        let history = History::load(config);
        Self {
            config,
            member: Member::new(config.settings(), history.next_attempt()),
            events: VecDeque::new(),
            history,
            container: Timestamp::now().as_microsecond().unsigned_abs(),
            open_files: process::getrlimit(Resource::Nofile),
            must_listen: config.flags.head,
            unlisted: Arc::default(),
            joining: None,
            client: None,
            has_joined: false,
            head_watch: HeadWatch::default(),
            stop_signal: Signal::TERM,
            program: None,
            output: None,
            progress: None,
            has_explained_stacks: false,
            wait: Wait::new(config.flags.wait_timeout),
            started: Condition::new(ProbeKind::Started),
            ready: Condition::new(ProbeKind::Ready),
            pre_stop: PreStop::listen(config),
        }
    }

    async fn run(&mut self) -> io::Result<u8> {
        let mut signals = child::signals()?;
        let (mut ticks, mut polls) = (clock::ticks(TICK), clock::ticks(STOP_POLL_INTERVAL));
        loop {
            if self.must_listen {
                self.listen()?;
            }
            if self.member.seeks_head() && self.joining.is_none() && !self.must_listen {
                self.join_after(Duration::ZERO);
            }
            tokio::select! {
                biased;
                event = self.pre_stop.next() => match event {
                    HookEvent::Terminating => self.events.push_back(Event::Terminating),
                    HookEvent::Finished => self.finish_hook(),
                },
                Some(signal) = signals.next() => self.on_signal(signal)?,
                order = next_order(&mut self.client) => self.on_order(order),
                outcome = outcome(&mut self.joining) => self.on_join(outcome),
                () = clock::sleep_until(self.member.wakes_at()) => self.events.push_back(Event::Timer),
                _ = ticks.tick() => self.on_tick()?,
                _ = polls.tick(), if self.program.as_ref().is_some_and(Program::needs_polling) => self.poll_program()?,
            }
            while let Some(event) = self.events.pop_front() {
                let was_idle = self.idleness();
                for action in self.member.on(event, Instant::now()) {
                    if let Some(code) = self.carry_out(action)? {
                        return Ok(code);
                    }
                }
                if self.idleness() != was_idle {
                    self.restart_wait();
                }
                // A member that has finished stays ready. Otherwise the controller would take its attempt to have failed.
                self.ready.set(&self.config.uid, self.member.is_running() || self.member.has_finished())?;
            }
        }
    }

    /// With `hostNetwork`, the port stays taken until the head's previous pod on this node has terminated.
    fn listen(&mut self) -> io::Result<()> {
        let Config { pod, port, .. } = self.config;
        process::setrlimit(Resource::Nofile, Rlimit { current: self.open_files.maximum, ..self.open_files })?;
        let epoch = Epoch { instant: Instant::now(), unix_millis: Timestamp::now().as_millisecond() };
        let (head, members) = (Head::new(self.config.settings(), epoch), MemberList::new(pod.barrier()));
        match Server::listen(head, members, &self.config.uid, &pod.own_ips, port.get(), self.unlisted.clone()) {
            Ok(server) => {
                task::spawn(server);
                self.must_listen = false;
            }
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
                self.wait.reason = format!("waiting for port {port}, which is in use: {PORT_VARIABLE} selects another");
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn join_after(&mut self, pause: Duration) {
        let Self { config, container, has_joined, .. } = *self;
        self.joining = Some(Box::pin(async move {
            time::sleep(pause).await;
            if let Some(address) = config.flags.own_address.clone().filter(|_| !has_joined) {
                config
                    .pod
                    .check(&config.uid, &Conditions { own_address: Some(address), ..Conditions::default() })
                    .await?;
            }
            Client::join(config, container).await
        }));
    }

    fn on_join(&mut self, outcome: Result<Client, Pending>) {
        match outcome {
            Ok(client) => {
                (self.joining, self.client, self.has_joined) = (None, Some(client), true);
                self.wait.reason = "waiting for the head to start the next attempt".to_owned();
                self.events.push_back(Event::Joined);
            }
            Err(pending) => {
                let pause = self.wait.back_off(pending);
                self.join_after(pause + PAUSE_PER_MEMBER * self.config.flags.size.try_into().unwrap_or_default());
            }
        }
    }

    /// What the member is waiting for, until the head says more. `None` while it has work to do.
    fn idleness(&self) -> Option<&'static str> {
        let finished = self.member.has_finished().then_some("the program has finished: waiting for the other members");
        finished.or(self.member.is_waiting().then_some("waiting for the next attempt"))
    }

    fn restart_wait(&mut self) {
        self.wait = Wait::new(self.config.flags.wait_timeout);
        self.wait.reason = self.idleness().unwrap_or_default().to_owned();
    }

    fn on_signal(&mut self, signal: Signal) -> io::Result<()> {
        match (signal, &self.program) {
            (Signal::CHILD, _) => self.poll_program()?,
            // An image may name another stop signal. But SIGQUIT also asks a running JVM for a thread dump.
            (Signal::TERM | Signal::INT, _) | (Signal::QUIT, None) => {
                self.stop_signal = signal;
                self.finish_hook();
                self.events.push_back(Event::Terminated);
            }
            (_, Some(program)) => program.forward(signal),
            (_, None) => {}
        }
        Ok(())
    }

    /// Carries out the stop that a `preStop` hook has postponed, if there is one.
    fn finish_hook(&mut self) {
        if self.pre_stop.finish() {
            self.program.iter_mut().for_each(|program| program.stop(self.stop_signal));
        }
    }

    fn poll_program(&mut self) -> io::Result<()> {
        let (Some(program), Some(output)) = (&mut self.program, &mut self.output) else {
            program::reap_orphans();
            return Ok(());
        };
        self.events.extend(program.poll(output)?);
        if matches!(self.events.back(), Some(Event::AllExited)) {
            (self.program, self.progress) = (None, None);
        } else if matches!(self.events.back(), Some(Event::ProgramExited(_))) {
            self.finish_hook();
        }
        Ok(())
    }

    fn on_order(&mut self, order: Result<Order, Loss>) {
        let flags = &self.config.flags;
        match &order {
            Ok(Order::Stop { culprit, cause }) if *culprit != flags.index => log::stopping(*culprit, *cause),
            &Ok(Order::Waiting { count, first }) => {
                let goal = if self.member.has_finished() { FINISH } else { "be ready" };
                self.wait.reason = Awaited { count, size: flags.size, first }.to_message(goal);
            }
            &Ok(Order::SendStacks { request }) => {
                let stacks = self.progress.as_ref().map(|progress| progress.stacks(request)).into_iter().flatten();
                stacks.chain([Report::StacksSent { request }]).for_each(|report| self.report(report));
            }
            Ok(_) => {}
            Err(loss) => {
                self.client = None;
                if self.member.is_running() {
                    log::head_lost(*loss);
                }
            }
        }
        if let (Ok(order), true) = (&order, self.member.is_running()) {
            self.pre_stop.on_order(order, self.config);
        }
        self.events.push_back(order.map_or_else(Event::Lost, Event::Ordered));
    }

    fn on_tick(&mut self) -> io::Result<()> {
        if let (Some(progress), Some(output), true) = (&mut self.progress, &self.output, self.member.is_running()) {
            let reports = progress.tick(TICK, output.has_grown(), &mut self.has_explained_stacks);
            if let Some(client) = &mut self.client {
                client.send_progress(reports);
            }
        }
        let barrier = self.config.pod.barrier();
        self.events.extend(self.head_watch.check(barrier.head(), self.client.as_ref().map(Client::head)));
        if self.member.is_waiting() && barrier::has_group_finished(&barrier, &self.config.uid) {
            self.events.push_back(Event::GroupFinished);
            return Ok(());
        }
        if self.idleness().is_some() && self.wait.elapsed() >= BRIEF_WAIT {
            self.wait.reason_to_log().inspect(|reason| log::line(reason));
        }
        // The kubelet refreshes no volume while it runs the hook, and the hook may be waiting for the program.
        let is_hook_running = self.config.flags.post_start_hook && !self.started.is_true();
        if is_hook_running && self.unlisted.load(Ordering::Relaxed) >= MAX_UNLISTED {
            return Err(io::Error::other(
                "restarting, because the postStart hook keeps the member list from being updated",
            ));
        }
        if self.member.is_waiting() { self.wait.check_timeout().map_err(io::Error::other) } else { Ok(()) }
    }

    /// Returns the container's exit code, if the `action` ends the container.
    fn carry_out(&mut self, action: Action) -> io::Result<Option<u8>> {
        match action {
            Action::Report(report) => self.report(report),
            Action::Disconnect => self.client = None,
            Action::Start { attempt } => self.start(attempt)?,
            Action::Stop if self.pre_stop.postpones_stop() => {}
            Action::Stop => self.program.iter_mut().for_each(|program| program.stop(self.stop_signal)),
            Action::Kill => {
                self.pre_stop.finish();
                self.program.iter_mut().for_each(Program::kill);
            }
            Action::Record(incident) => self.history.add(incident),
            Action::Exit { code, reason } => {
                self.output.as_ref().inspect(|output| output.drain(EXIT_DRAIN_TIMEOUT));
                let explanation = log::explanation(reason).inspect(|explanation| log::line(explanation));
                self.history.write_termination_message(reason, explanation.map(str::to_owned), self.output.as_ref());
                return Ok(Some(code));
            }
        }
        Ok(None)
    }

    fn report(&mut self, report: Report) {
        let report = match (report, &self.output) {
            (Report::Failed { failure }, Some(output)) => Report::Failed { failure: output.explain_exit(failure) },
            (Report::Stopping { failure }, output) => {
                Report::Stopping { failure: failure.and_then(|failure| output.as_ref()?.explain_stop(failure)) }
            }
            (other, _) => other,
        };
        self.client.iter_mut().for_each(|client| client.send(report.clone()));
    }

    fn start(&mut self, attempt: u32) -> io::Result<()> {
        let Config { flags, uid, state_dir, .. } = self.config;
        let head = self.client.as_ref().map(Client::head);
        let Invocation { argv, variables } = head_address::invocation(self.config, head);
        if attempt > 0 {
            log::line(&format!("{ATTEMPT_LINE} {attempt}"));
        }
        self.history.begin(attempt);
        let program = argv.first().ok_or(io::ErrorKind::InvalidInput)?;
        let command = || {
            let mut command = child::command(program.as_ref(), &argv, self.open_files.current)?;
            command.envs(variables.iter().cloned());
            command.env(ATTEMPT_VARIABLE, attempt.to_string()).env_remove(UID_VARIABLE).env_remove(OWN_IPS_VARIABLE);
            Ok(command)
        };
        (self.program, self.output) = Some(Program::start(command, flags)?).unzip();
        self.progress = self.program.as_ref().map(|program| Progress::new(program.sampler(), flags));
        if flags.serves {
            check::reset(state_dir);
        }
        self.started.set(uid, true)
    }
}

async fn next_order(client: &mut Option<Client>) -> Result<Order, Loss> {
    match client {
        Some(client) => client.receive().await,
        None => future::pending().await,
    }
}

async fn outcome<T>(task: &mut Option<LocalBoxFuture<'_, T>>) -> T {
    match task {
        Some(task) => task.await,
        None => future::pending().await,
    }
}
