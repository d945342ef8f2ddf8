// Each rank prints where it ran and the sum of all ranks' numbers.
//
//   allreduce fail    The last rank then fails.
//   allreduce hold    Once all ranks are up, each prints a line and waits for the file /tmp/go in its own pod.
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void hold(int rank, int size) {
  MPI_Barrier(MPI_COMM_WORLD);
  printf("rank %d of %d holds\n", rank, size);
  fflush(stdout);
  while (access("/tmp/go", F_OK) != 0) usleep(100000);
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  int rank, size, number, sum;
  char host[256];
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (strcmp(mode, "hold") == 0) hold(rank, size);
  number = rank + 1;
  MPI_Allreduce(&number, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  gethostname(host, sizeof host);
  printf("rank %d of %d on %s: sum %d\n", rank, size, host, sum);
  MPI_Finalize();
  return strcmp(mode, "fail") == 0 && rank == size - 1;
}
