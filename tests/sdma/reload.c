/* Loads, uses and unloads the library twice, as a host of plug-ins would. */
#include <anvil/anvil.h>

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#define FIND(library, name) (__extension__(__typeof__(name) *) dlsym(library, #name))

int main(int argc, char **argv)
{
    for (int round = 0; round < 2; round++) {
        void *library = dlopen(argv[argc - 1], RTLD_NOW | RTLD_LOCAL);
        struct anvil_context *context;

        if (!library) {
            fprintf(stderr, "%s\n", dlerror());
            return EXIT_FAILURE;
        }
        if (FIND(library, anvil_open)(NULL, &context) || FIND(library, anvil_close)(context)) {
            fprintf(stderr, "round %d: %s\n", round, FIND(library, anvil_last_error)());
            return EXIT_FAILURE;
        }
        dlclose(library);
    }
    return EXIT_SUCCESS;
}
