//! The files and environment variables that the agent reads in an MPI launcher.

/// The directory with the host files.
pub const CONFIG_DIR: &str = "/etc/mpi";
/// The file with a line `HOST POD` for each host whose pod has a different name, and a line `HOST` for each host that
/// has no pod. It exists only if some pod's name differs from its host name.
pub const PODS_KEY: &str = "pods";
/// The file that exists while the job may lose workers. This can change during a launch, so it is not a variable.
pub const ELASTIC_KEY: &str = "elastic";

/// The variable that names the program to which Open MPI 5's `mpirun` hands the launch.
pub const PRTERUN_VARIABLE: &str = "OMPI_PRTERUN";
/// A link to the agent's binary. Called by this name, the agent wraps the launch.
pub const PRTERUN: &str = "/.rollcall/agent/prterun";
/// The variable that replaces [`PRTERUN_VARIABLE`] for users who have their own `prterun`.
pub const OWN_PRTERUN: &str = "ROLLCALL_PRTERUN";

/// The variable that tells MPICH which of the launcher's variables to forward to the ranks.
pub const HYDRA_POLICY_VARIABLE: &str = "HYDRA_ENV";
/// The value that admission gives to [`HYDRA_POLICY_VARIABLE`]. With any value but `all`, MPICH forwards no variables.
/// With this value, the remote shell forwards them instead.
pub const HYDRA_POLICY: &str = "rollcall";
/// The variables whose values differ from pod to pod, and which the remote shell therefore does not forward.
pub const PER_POD_VARIABLES: [&str; 3] = ["ROLLCALL_NODE_RANK", "ROLLCALL_FIRST_RANK", "ROLLCALL_POD_IP"];
