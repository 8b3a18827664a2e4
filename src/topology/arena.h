/* Memory that is freed all at once, so that a reader can fail anywhere and leak nothing. */
#ifndef ANVIL_TOPOLOGY_ARENA_H
#define ANVIL_TOPOLOGY_ARENA_H

#include <stddef.h>

struct arena {
    struct arena_block *newest;
};

/* Zeroed. Both give NULL, and set the last error, when memory runs out. */
void *arena_array(struct arena *arena, size_t count, size_t size);
char *arena_text(struct arena *arena, const char *text, size_t length);

void arena_free(struct arena *arena);

#endif
