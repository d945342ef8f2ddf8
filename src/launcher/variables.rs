//! The variables that point each MPI implementation at the host files and the remote shell.

use crate::pod::env::Var;
use std::borrow::Cow;

const HOSTFILE: &str = "/etc/mpi/hostfile";
const SHELL: &str = "/etc/mpi/kubexec.sh";

const fn fixed(name: &'static str, value: &'static str) -> Var<'static> {
    Var { name, value: Cow::Borrowed(value) }
}

/// For Open MPI 4, Open MPI 5 and MPICH. Nobody has to declare which, and none may be left out: with
/// only the first family, Open MPI 5 runs every rank on the launcher and reports success.
pub static VARIABLES: [Var<'static>; 11] = [
    fixed("OMPI_MCA_orte_default_hostfile", HOSTFILE),
    // A list of candidates. The workers' daemons never use one, but crash unless they find one, and have no /etc/mpi.
    fixed("OMPI_MCA_plm_rsh_agent", "/etc/mpi/kubexec.sh:sh"),
    // Only the launcher may exec, so workers must not be asked to start each other.
    fixed("OMPI_MCA_plm_rsh_no_tree_spawn", "1"),
    fixed("PRTE_MCA_prte_default_hostfile", HOSTFILE),
    fixed("PRTE_MCA_plm_ssh_agent", SHELL),
    fixed("PRTE_MCA_plm_ssh_no_tree_spawn", "1"),
    // Above the largest job: each stream stays open, so a lower limit would never be freed.
    fixed("PRTE_MCA_plm_ssh_num_concurrent", "8192"),
    fixed("HYDRA_HOST_FILE", "/etc/mpi/hostfile.hydra"),
    fixed("HYDRA_LAUNCHER", "rsh"),
    fixed("HYDRA_LAUNCHER_EXEC", SHELL),
    // The workers call back, and cannot resolve the launcher's host name.
    fixed("HYDRA_IFACE", "eth0"),
];
