# shellcheck shell=sh disable=SC3013 # Every sh has -ef.
# The worker's side of daemon.rs, which calls `start` or `watch`. This script uses only sh builtins.
#
# Standard output carries reports to the launcher, one per line. See daemon_state.rs for the format.

# Chooses the path prefix of the files that store the output and exit status of the daemon named $1.
locate() {
  rollcall_files=/dev/shm/$1
  if [ -w "${TMPDIR:-/tmp}" ]; then rollcall_files=${TMPDIR:-/tmp}/$1; fi
}

# Runs the script $1. The subshell that waits for the script stops using the exec stream once it has reported its PID,
# and survives if the container runtime kills this shell. The subshell is not run in the background, because it and the
# ranks would then ignore SIGINT.
start() {
  (
    read -r rollcall_pid rollcall_rest </proc/self/stat
    echo "started $rollcall_pid" >&3
    exec 3>&-
    (eval "$1") 9>&2
    rollcall_status=$?
    if [ "$rollcall_status" != 0 ]; then kill_orphans; fi
    echo "$rollcall_status" >"$rollcall_files.status"
  ) 3>&1 </dev/null >"$rollcall_files.log" 2>&1 || exit
  report
}

# MPICH and Intel MPI ranks inherit their daemon's connection to mpirun, so mpirun does not notice that the daemon has
# died while they are still running. Kills those ranks, which are identified by the inherited file descriptor 9.
kill_orphans() {
  for rollcall_process in /proc/[0-9]*; do
    if [ "$rollcall_process/fd/9" -ef "$rollcall_files.log" ]; then kill -KILL "${rollcall_process#/proc/}"; fi
  done
}

# Waits for the subshell with the PID $1. sh has no builtin sleep, so each line of input triggers another check.
# Checking the subshell's stderr distinguishes it from a zombie, and from a process with the same PID in a restarted
# container.
watch() {
  while [ "/proc/$1/fd/2" -ef "$rollcall_files.log" ]; do
    read -r rollcall_rest || exit
  done
  report
}

report() {
  if [ ! -s "$rollcall_files.status" ]; then
    echo vanished
    return
  fi
  while IFS= read -r rollcall_rest || [ -n "$rollcall_rest" ]; do
    printf 'wrote %s\n' "$rollcall_rest"
  done <"$rollcall_files.log"
  read -r rollcall_status <"$rollcall_files.status"
  echo "ended $rollcall_status"
}
