//! The arguments and the entry point of `rollcall logs`.

use super::{
    backlog, follow,
    lines::Prefix,
    sources::{self, LogFilter},
};
use crate::cli::{
    process::{CommandError, block_on},
    status::{ClusterArgs, Target, find_job},
};
use std::{error::Error, io, process::ExitCode};

#[derive(clap::Args)]
#[command(after_help = "A pod that cannot be read gets one line on standard error. Exits with 1 if none can be.")]
pub struct Args {
    /// The job. KIND is lws, job, jobset or mpijob
    #[arg(value_name = "KIND/NAME")]
    target: Target,
    #[command(flatten)]
    cluster: ClusterArgs,
    /// Keep streaming, across container restarts and pod replacements, until the job has finished
    #[arg(short, long)]
    follow: bool,
    /// Show each member's previous container run, from the same pod or an earlier one
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,
    /// Show only the member with this rank, as listed by `rollcall status`
    #[arg(long, value_name = "N")]
    rank: Option<u32>,
    /// Begin with the last N lines of each member
    #[arg(long, value_name = "N")]
    tail: Option<u32>,
    /// Show the time at which each line was logged
    #[arg(long)]
    timestamps: bool,
}

impl Args {
    /// Prints the logs.
    pub fn run(self) -> Result<ExitCode, CommandError> {
        block_on(async {
            match self.print().await {
                // A reader such as `head` may close the pipe early, which is not an error.
                Err(error) if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) => Ok(0),
                result => result.map(|()| 0).map_err(|error| CommandError { error, status: ExitCode::FAILURE }),
            }
        })
    }

    async fn print(&self) -> Result<(), Box<dyn Error>> {
        let Self { target, previous, rank, .. } = self;
        let cluster = self.cluster.connect().await?;
        let scope = self.cluster.scope(&cluster);
        let filter = LogFilter { rank: *rank, previous: *previous };
        let job = find_job(scope, target).await?;
        if let Some(rank) = rank.filter(|_| filter.members(&job).next().is_none()) {
            return Err(format!("{target} has no member with rank {rank}").into());
        }
        let mut sources = sources::of(&job, filter);
        let width = filter.members(&job).map(|member| member.entry.name.len()).max().unwrap_or(0);
        let prefix = Prefix { width, has_time: self.timestamps };
        drop(job);

        let readable = backlog::print(&cluster, &mut sources, self.tail, prefix).await?;
        if self.follow {
            return Ok(follow::print(scope, target, filter, sources, prefix).await?);
        }
        match (sources.len(), readable) {
            (0, _) if *previous => {
                Err(format!("no member of {target} has an earlier run whose log is still available").into())
            }
            (0, _) => Err(format!("{target} has no pods").into()),
            (_, 0) => Err(format!("none of the logs of {target} can be read").into()),
            _ => Ok(()),
        }
    }
}
