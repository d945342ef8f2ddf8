//! The variables that point each MPI implementation at the host files and the remote shell.

use crate::{
    contract::mpi::{HYDRA_POLICY, HYDRA_POLICY_VARIABLE, OWN_PRTERUN, PRTERUN, PRTERUN_VARIABLE},
    model::pod::{
        ContainerRef, PatchBuilder,
        env::{Value, Var},
    },
};
use std::borrow::Cow;

const HOSTFILE: &str = "/etc/mpi/hostfile";
const HYDRA_HOSTFILE: &str = "/etc/mpi/hostfile.hydra";
const SHELL: &str = "/etc/mpi/kubexec.sh";
/// How many remote shells Open MPI may have open. Each stays open for the whole launch, so the limit exceeds the
/// largest job.
const MAX_OPEN_SHELLS: &str = "8192";
/// Workers call the launcher back at this interface's address, since they cannot resolve its host name.
const INTERFACE: &str = "eth0";

const fn fixed(name: &'static str, value: &'static str) -> Var<'static> {
    Var { name, value: Value::Text(Cow::Borrowed(value)) }
}

/// The variables that a launcher's container gets, unless it sets them itself.
///
/// Users do not declare their MPI implementation, so all are configured: with only Open MPI 4's variables, Open MPI 5
/// runs every rank on the launcher and reports success. Only the launcher may exec into pods, so tree spawning, in
/// which workers start each other, is disabled in every implementation.
pub static VARIABLES: [Var<'static>; 23] = [
    // Open MPI 4 and 5. Most images run as root, which `mpirun` would refuse.
    fixed("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    fixed("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    // Open MPI 4. Horovod uses the remote shell too, but only if the agent is exactly this path.
    fixed("OMPI_MCA_orte_default_hostfile", HOSTFILE),
    fixed("OMPI_MCA_plm_rsh_agent", SHELL),
    fixed("OMPI_MCA_plm_rsh_no_tree_spawn", "1"),
    fixed("OMPI_MCA_plm_rsh_num_concurrent", MAX_OPEN_SHELLS),
    // Open MPI 5.
    fixed(PRTERUN_VARIABLE, PRTERUN),
    fixed("PRTE_MCA_prte_default_hostfile", HOSTFILE),
    fixed("PRTE_MCA_plm_ssh_agent", SHELL),
    fixed("PRTE_MCA_plm_ssh_no_tree_spawn", "1"),
    fixed("PRTE_MCA_plm_ssh_num_concurrent", MAX_OPEN_SHELLS),
    // MPICH.
    fixed("HYDRA_HOST_FILE", HYDRA_HOSTFILE),
    fixed("HYDRA_LAUNCHER", "rsh"),
    fixed("HYDRA_LAUNCHER_EXEC", SHELL),
    fixed("HYDRA_IFACE", INTERFACE),
    fixed(HYDRA_POLICY_VARIABLE, HYDRA_POLICY),
    // Intel MPI ignores the slots in its own host file, and starts a rank on every core. It does respect the slots in a
    // scheduler's node list, and the Cobalt scheduler's list has the format of MPICH's host file.
    fixed("I_MPI_HYDRA_RMK", "cobalt"),
    fixed("COBALT_NODEFILE", HYDRA_HOSTFILE),
    // Under a scheduler, Intel MPI would otherwise ignore `-ppn`. The slots still apply without that option.
    fixed("I_MPI_JOB_RESPECT_PROCESS_PLACEMENT", "0"),
    fixed("I_MPI_HYDRA_BOOTSTRAP", "rsh"),
    fixed("I_MPI_HYDRA_BOOTSTRAP_EXEC", SHELL),
    fixed("I_MPI_HYDRA_BRANCH_COUNT", "0"),
    fixed("I_MPI_HYDRA_IFACE", INTERFACE),
];

/// Renames a launcher's own [`PRTERUN_VARIABLE`] to [`OWN_PRTERUN`], so that the agent wraps the user's program too.
/// Call this before injecting [`VARIABLES`], which shifts the entries.
pub fn move_own_prterun(container: ContainerRef<'_>, patch: &mut PatchBuilder) {
    let mut variables = container.variables().iter();
    let own = variables.rposition(|found| found.name == PRTERUN_VARIABLE && found.literal() != Some(PRTERUN));
    if let (Some(position), None) = (own, container.variable(OWN_PRTERUN)) {
        let list = container.path.pointer("env");
        patch.set(&list.with_trailing_token(position), "name", OWN_PRTERUN);
        patch.set(&list, "-", fixed(PRTERUN_VARIABLE, PRTERUN));
    }
}
