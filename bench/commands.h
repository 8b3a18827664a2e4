/* The commands of anvil-bench. Each is a main function, and has a line in main.c's table. */
#ifndef ANVIL_BENCH_COMMANDS_H
#define ANVIL_BENCH_COMMANDS_H

int pairs_main(int argc, char **argv);

#endif
