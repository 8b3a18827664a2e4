/*
 * What a collective library already has: processes with ranks, and a way to swap a few bytes.
 * ranks_fork.c starts a process for each GPU by itself; ranks_mpi.c leaves that to mpirun.
 */
#ifndef EXAMPLES_RANKS_H
#define EXAMPLES_RANKS_H

#include <stddef.h>

enum {
    MAX_RANKS = 64
};

/* Call it before HIP. It returns in every rank, and a rank that fails ends them all. */
void ranks_start(int *rank, int *ranks);

/* Gathers `bytes` from each rank into `all`, in the order of the ranks. */
void ranks_exchange(const void *mine, void *all, size_t bytes);

/* Returns once every rank has called it. */
void ranks_finish(void);

#endif
