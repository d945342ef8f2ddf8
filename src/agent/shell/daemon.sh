# shellcheck shell=sh disable=SC3013 # Every sh has -ef.
# The worker's side of daemon.rs, which calls `start` or `watch`. It needs nothing but what is built into sh.
#
# Standard output carries reports to the launcher, one a line. See report.rs.

# Chooses where the daemon with the name $1 keeps its output and its exit status.
locate() {
  rollcall_files=/dev/shm/$1
  if [ -w "${TMPDIR:-/tmp}" ]; then rollcall_files=${TMPDIR:-/tmp}/$1; fi
}

# Runs the script $1. The subshell that waits for it has no use for the stream once it has reported its PID, and lives
# on if the runtime kills this shell. It is not put in the background, where it and the ranks would ignore SIGINT.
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

# The ranks of MPICH and Intel MPI inherit their daemon's connection to mpirun, which so does not notice the daemon's
# death while they live. They are known by the descriptor 9, which they have inherited too.
kill_orphans() {
  for rollcall_process in /proc/[0-9]*; do
    if [ "$rollcall_process/fd/9" -ef "$rollcall_files.log" ]; then kill -KILL "${rollcall_process#/proc/}"; fi
  done
}

# Waits for the subshell with the PID $1, and looks again at each line of input, since sh cannot sleep. Its standard
# error tells it from a zombie, and from a process of a new container that has the same PID.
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
