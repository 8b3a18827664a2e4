#ifndef ANVIL_BASE_PAGE_H
#define ANVIL_BASE_PAGE_H

/* Of the CPU and of the GPU alike, on every host that ROCm runs on. */
enum {
    PAGE_BYTES = 4096
};

#endif
