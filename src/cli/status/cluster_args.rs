//! The flags that say where a command looks for jobs.

use super::snapshot::Scope;
use crate::live::{
    cache::limits::BUDGET_MIB,
    cluster::{Cluster, Error},
};

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// By default that of the kubeconfig's context
    #[arg(short, long)]
    namespace: Option<String>,
    /// The kubeconfig's context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// How much memory a namespace's objects may take
    #[arg(long, value_name = "MIB", default_value_t = BUDGET_MIB)]
    namespace_budget: u32,
}

impl ClusterArgs {
    /// The user's cluster.
    pub async fn connect(&self) -> Result<Cluster, Error> {
        Cluster::of_user(self.context.as_deref()).await
    }

    /// The namespace in that `cluster`.
    pub fn scope<'a>(&'a self, cluster: &'a Cluster) -> Scope<'a> {
        let namespace = self.namespace.as_deref().unwrap_or(cluster.default_namespace());
        Scope { cluster, namespace, budget_mib: self.namespace_budget }
    }
}
