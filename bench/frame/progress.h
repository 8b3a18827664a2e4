/* One line on standard error that says how far a run is. Silent unless that is a terminal. */
#ifndef ANVIL_BENCH_PROGRESS_H
#define ANVIL_BENCH_PROGRESS_H

#include <stddef.h>

void progress_begin(size_t steps);

/* Names the step that starts now. */
__attribute__((format(printf, 1, 2))) void progress_step(const char *format, ...);

/* Wipes the line. report_end and die do this. */
void progress_end(void);

#endif
