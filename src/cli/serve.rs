//! `rollcall serve`.

use super::process::CommandError;
use crate::{
    addons::{jenkins, spark},
    base::{
        names,
        settings::{ControllerName, SchedulerProvider, Settings},
    },
    controllers::{Controllers, group, mpijob, plan::Controller},
    live::cache::limits::BUDGET_MIB,
    webhook::server::{self, Server},
};
use clap::builder::BoolishValueParser;
use prometheus_client::registry::Registry;
use std::{
    collections::BTreeSet,
    io::{self, IsTerminal},
    net::SocketAddr,
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::EnvFilter;

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve admission, over HTTPS. [::]:9443 means every IPv4 and IPv6 address
    #[arg(long, env = "ROLLCALL_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:9443")]
    listen: SocketAddr,
    /// Where to serve /healthz, /readyz and /metrics, over HTTP
    #[arg(long, env = "ROLLCALL_ADMIN_LISTEN", value_name = "IP:PORT", default_value = "127.0.0.1:8081")]
    admin_listen: SocketAddr,
    /// The directory with tls.crt and tls.key, which are reloaded when they change
    #[arg(long, env = "ROLLCALL_CERT_DIR", value_name = "DIR", default_value = "certs")]
    cert_dir: PathBuf,
    /// Require a client certificate from this CA
    #[arg(long, env = "ROLLCALL_CLIENT_CA", value_name = "FILE")]
    client_ca: Option<PathBuf>,
    /// The controllers to run, separated by commas. Without any, no cluster connection is needed
    #[arg(long, env = "ROLLCALL_CONTROLLERS", value_name = "NAME", value_delimiter = ',')]
    controllers: Vec<ControllerName>,
    /// A namespace for the controllers to watch. Repeatable [default: all]
    #[arg(long, env = "ROLLCALL_WATCH_NAMESPACE", value_name = "NAMESPACE", value_delimiter = ',',
        value_parser = parse_namespace)]
    watch_namespace: Vec<String>,
    /// The maximum memory that the controllers may use to cache the objects of one namespace
    #[arg(long, env = "ROLLCALL_NAMESPACE_BUDGET", value_name = "MIB", default_value_t = BUDGET_MIB,
        value_parser = clap::value_parser!(u32).range(1..))]
    namespace_budget: u32,
    /// Run the controllers only while holding the Lease "rollcall" in this pod's namespace
    #[arg(long, env = "ROLLCALL_LEADER_ELECT", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", default_value_t = false,
        action = clap::ArgAction::Set, value_name = "BOOL", hide_possible_values = true)]
    leader_elect: bool,
    /// The image that delivers the agent to users' pods. Use this Deployment's own image
    #[arg(long, env = "ROLLCALL_AGENT_IMAGE", value_name = "IMAGE")]
    agent_image: Option<String>,
    /// Deny groups that use the mpi framework. For installations without the pods/exec permission
    #[arg(long, env = "ROLLCALL_NO_MPI", value_parser = BoolishValueParser::new())]
    no_mpi: bool,
    /// Annotate each pod with its pod group for this scheduler
    #[arg(long, env = "ROLLCALL_SCHEDULER_PROVIDER", value_name = "NAME")]
    scheduler_provider: Option<SchedulerProvider>,
    /// How long to keep serving after SIGTERM, while the pod's endpoint is removed
    #[arg(long, env = "ROLLCALL_SHUTDOWN_DELAY", value_name = "SECONDS", default_value_t = 5)]
    shutdown_delay: u16,
    /// The log format. Set the log level with RUST_LOG
    #[arg(long, env = "ROLLCALL_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn parse_namespace(text: &str) -> Result<String, &'static str> {
    if names::is_dns_subdomain(text) { Ok(text.to_owned()) } else { Err("not a valid namespace name") }
}

/// Sorts `items` and drops duplicates. Naming a controller or a namespace twice would otherwise start the same
/// controller twice.
fn distinct<T: Ord>(items: Vec<T>) -> Vec<T> {
    BTreeSet::from_iter(items).into_iter().collect()
}

/// The controller that `--controllers` calls `name`.
fn controller(name: ControllerName) -> &'static Controller {
    match name {
        ControllerName::Mpijob => &mpijob::CONTROLLER,
        ControllerName::Group => &group::CONTROLLER,
        ControllerName::SparkHistory => &spark::CONTROLLER,
        ControllerName::Pipeline => &jenkins::CONTROLLER,
    }
}

impl Args {
    /// Serves admission and runs the controllers, until SIGTERM or SIGINT.
    pub fn run(self) -> Result<ExitCode, CommandError> {
        start_logging(self.log_format)?;
        // One thread is enough: it can answer tens of thousands of reviews a second, and avoids cross-thread wakeups.
        // Each of the webhook's two review queues gets one blocking thread for its slow reviews.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(2).build()?;
        runtime.block_on(self.serve())?;
        Ok(ExitCode::SUCCESS)
    }

    async fn serve(self) -> Result<(), CommandError> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let settings = Settings {
            scheduler_provider: self.scheduler_provider,
            agent_image: self.agent_image.filter(|image| !image.is_empty()),
            mpi_disabled: self.no_mpi,
            controllers: distinct(self.controllers),
            namespaces: distinct(self.watch_namespace),
            ..Settings::default()
        };
        let mut registry = Registry::with_prefix("rollcall");
        let enabled = settings.controllers.iter().copied().map(controller).collect();
        let controllers =
            Controllers::new(enabled, settings.clone(), self.leader_elect, self.namespace_budget, &mut registry);
        let config = server::Config {
            listen: self.listen,
            admin_listen: self.admin_listen,
            cert_dir: &self.cert_dir,
            client_ca: self.client_ca.as_deref(),
            settings,
        };
        let server = Server::bind(config, registry)?;
        let controllers = controllers.start()?;
        let stop = async {
            let delay = tokio::select! {
                _ = terminate.recv() => Duration::from_secs(self.shutdown_delay.into()),
                // SIGINT comes from a terminal, so there is no Service endpoint to wait for.
                _ = interrupt.recv() => Duration::ZERO,
            };
            controllers.stop();
            delay
        };
        server.run(stop).await;
        controllers.join();
        Ok(())
    }
}

fn start_logging(format: LogFormat) -> Result<(), CommandError> {
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // kube's own logging is off, because its client logs the body of any response that it cannot decode.
    // Rollcall logs kube's errors where it receives them.
    let filter = filter.add_directive("kube_client=off".parse()?).add_directive("kube_runtime=off".parse()?);
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(io::stderr).with_target(false);
    match format {
        LogFormat::Text => logger.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => logger.json().flatten_event(true).with_span_list(false).init(),
    }
    Ok(())
}
