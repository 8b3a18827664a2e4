/* Loading machines and putting their answers into words. All is freed by clean_up. */
#ifndef ANVIL_TESTS_TOPOLOGY_SUPPORT_H
#define ANVIL_TESTS_TOPOLOGY_SUPPORT_H

#include "topology/scratch.h"

#include <anvil/topology.h>

#include <criterion/criterion.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

#define OPTIONS(...)                                                                               \
    (&(struct anvil_topology_options){.size = sizeof(struct anvil_topology_options), __VA_ARGS__})

/* cr_assert_str_eq without the two strings would not say what went wrong. */
#define assert_text(actual, expected) assert_text_at(actual, expected, __LINE__)
void assert_text_at(const char *actual, const char *expected, int line);

void clean_up(void);

__attribute__((format(printf, 1, 2))) char *text(const char *format, ...);

/* Replaces every occurrence, of which there must be one. */
char *replaced(const char *original, const char *from, const char *to);

char *read_fixture(const char *name);
const char *write_text(const char *name, const char *contents);

const struct anvil_topology *load(const char *path, const struct anvil_topology_options *options);
const struct anvil_topology *load_xml(const char *xml,
                                      const struct anvil_topology_options *options);

/* The load must fail with `code`, and with a message that holds `message`. */
void assert_refused(const char *path, int code, const char *message);

struct anvil_link_info link_of(const struct anvil_topology *topology, unsigned from, unsigned to);

/* Each gives names with spaces between. */
const char *gpu_rails(const struct anvil_topology *topology, unsigned gpu);
const char *host_rails(const struct anvil_topology *topology, int numa, double gbit);
const char *rail_order(const struct anvil_topology *topology);

/* The rails of every GPU, with " | " between. */
const char *all_gpu_rails(const struct anvil_topology *topology);

/* The texts of one kind, each ending in a newline. */
const char *warnings_of(const struct anvil_topology *topology, enum anvil_warning_kind kind);

/* Every answer. It moves the rotation on, so call it once for a topology. */
const char *summary(const struct anvil_topology *topology);

#endif
