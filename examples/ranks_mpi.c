#include "ranks.h"

#include <mpi.h>

#include <err.h>
#include <stdlib.h>

void ranks_start(int *rank, int *ranks)
{
    int threading;

    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    MPI_Comm_size(MPI_COMM_WORLD, ranks);
    if (*ranks > MAX_RANKS)
        errx(EXIT_FAILURE, "the examples take at most %d ranks", MAX_RANKS);
}

void ranks_exchange(const void *mine, void *all, size_t bytes)
{
    MPI_Allgather(mine, (int)bytes, MPI_BYTE, all, (int)bytes, MPI_BYTE, MPI_COMM_WORLD);
}

void ranks_finish(void)
{
    MPI_Finalize();
}
