#include "topology/arena.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

struct arena_block {
    struct arena_block *older;
    max_align_t data[];
};

void *arena_array(struct arena *arena, size_t count, size_t size)
{
    struct arena_block *block = calloc(1, sizeof *block + count * size);

    if (!block) {
        (void)fail_no_memory("the topology");
        return NULL;
    }
    block->older = arena->newest;
    arena->newest = block;
    return block->data;
}

char *arena_text(struct arena *arena, const char *text, size_t length)
{
    char *copy = arena_array(arena, length + 1, 1);

    return copy ? memcpy(copy, text, length) : NULL;
}

void arena_free(struct arena *arena)
{
    while (arena->newest) {
        struct arena_block *block = arena->newest;

        arena->newest = block->older;
        free(block);
    }
}
