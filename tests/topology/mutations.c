/* A quick, seeded run of the fuzz target. */
#include "support/random.h"
#include "topology/fuzz.h"
#include "topology/support.h"

#include <string.h>

enum {
    ROUNDS = 400,
    ROOM = 32768,
};

/* Most changes keep the syntax whole, or the XML parser alone would see them. */
static void mutate(char *input, uint64_t *seed)
{
    static const char bytes[] = "0123456789abcdef0011 .:-x\"<>/\n\xff";
    size_t length = strlen(input), at = random_below(seed, length);

    if (random_below(seed, 3)) {
        at += strcspn(input + at, "0123456789");
        if (at < length)
            input[at] = bytes[random_below(seed, sizeof bytes - 1)];
        return;
    }

    char *line = strchr(input + at, '\n'), *next = line ? strchr(line + 1, '\n') : NULL;
    if (next && random_below(seed, 2))
        memmove(line, next, strlen(next) + 1);
    else if (next && length + (size_t)(next - line) < ROOM)
        memmove(next, line, strlen(line) + 1);
}

Test(mutations, damaged_files_are_refused_or_give_answers_that_make_sense, .fini = clean_up)
{
    const char *samples[] = {
        read_fixture("hwloc.xml"),
        read_fixture("rccl.xml"),
        text("%s\f%s\f%s", read_fixture("capture-1/machine.xml"),
             read_fixture("capture-1/kfd/nodes/2/properties"),
             read_fixture("capture-1/kfd/nodes/2/io_links/1/properties")),
    };
    static char input[ROOM];
    uint64_t seed = 1;

    for (size_t i = 0; i < COUNT(samples); i++) {
        fuzz_loads = 0;
        for (unsigned round = 0; round < ROUNDS; round++) {
            memcpy(input, samples[i], strlen(samples[i]) + 1);
            for (uint64_t changes = 1 + random_below(&seed, 4); changes; changes--)
                mutate(input, &seed);
            LLVMFuzzerTestOneInput((const uint8_t *)input, strlen(input));
        }
        cr_assert(fuzz_loads > ROUNDS / 10 && fuzz_loads < ROUNDS, "%u loaded", fuzz_loads);
    }
}
