//! The command-line flags that select the cluster and the namespace.

use super::snapshot::Scope;
use crate::live::{
    cache::limits::BUDGET_MIB,
    cluster::{Cluster, Error},
};

#[derive(clap::Args)]
pub struct ClusterArgs {
    /// The namespace. Defaults to the namespace of the kubeconfig context
    #[arg(short, long)]
    namespace: Option<String>,
    /// The kubeconfig context to use
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The memory limit for the objects read from one namespace
    #[arg(long, value_name = "MIB", default_value_t = BUDGET_MIB)]
    namespace_budget: u32,
}

impl ClusterArgs {
    /// Creates a client from the user's kubeconfig.
    pub async fn connect(&self) -> Result<Cluster, Error> {
        Cluster::of_user(self.context.as_deref()).await
    }

    /// The selected namespace in `cluster`, with its memory budget.
    pub fn scope<'a>(&'a self, cluster: &'a Cluster) -> Scope<'a> {
        let namespace = self.namespace.as_deref().unwrap_or(cluster.default_namespace());
        Scope { cluster, namespace, budget_mib: self.namespace_budget }
    }
}
