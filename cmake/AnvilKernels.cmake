# Builds the kernels of the tests and examples. The libraries need none of this.

find_program(ANVIL_KERNEL_COMPILER clang-22 DOC "A clang that compiles for gfx950")
find_program(ANVIL_KERNEL_LINKER lld-22)
find_program(ANVIL_KERNEL_BUNDLER clang-offload-bundler-22)
if(ANVIL_KERNEL_COMPILER AND ANVIL_KERNEL_LINKER AND ANVIL_KERNEL_BUNDLER)
  set(ANVIL_BUILDS_KERNELS ON)
endif()
set(ANVIL_KERNEL_TARGETS gfx90a gfx942 gfx950)
file(GLOB_RECURSE ANVIL_KERNEL_HEADERS ${PROJECT_SOURCE_DIR}/include/*.h
     ${PROJECT_SOURCE_DIR}/examples/*.h ${PROJECT_SOURCE_DIR}/tests/device/*.h)

# anvil_compile_kernels(OUTPUT SOURCE FLAG...): a code object, or a bundle of several.
function(anvil_compile_kernels output source)
  add_custom_command(
    OUTPUT ${output}
    COMMAND ${ANVIL_KERNEL_COMPILER} -x hip -O3 -Wall -Wextra -Wshadow
            $<$<BOOL:${ANVIL_WERROR}>:-Werror> -nogpuinc -nogpulib --cuda-device-only
            -mcode-object-version=5 -I${PROJECT_SOURCE_DIR}/include
            -I${PROJECT_SOURCE_DIR}/examples ${ARGN}
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output}
    DEPENDS ${source} ${ANVIL_KERNEL_HEADERS}
    COMMAND_EXPAND_LISTS VERBATIM)
endfunction()

# anvil_add_kernels(TARGET SOURCE): builds SOURCE into the program twice. For the GPUs it is what
# kernel_code() gives, for hipModuleLoadData; for the host it stands in for that under anvil-sim.
function(anvil_add_kernels target source)
  set(code ${CMAKE_CURRENT_BINARY_DIR}/${target}-kernels)
  list(JOIN ANVIL_KERNEL_TARGETS "," targets)
  anvil_compile_kernels(${code}.bundle ${source} --offload-arch=${targets})
  file(CONFIGURE OUTPUT ${code}.c @ONLY CONTENT [[
#include <stdlib.h>
#include <string.h>

extern const char bundle[], bundle_end[];
const void *kernel_code(void);

__asm__(".pushsection .rodata\nbundle: .incbin \"@code@.bundle\"\nbundle_end:\n.popsection");

/* A copy: HIP reopens the file that holds the code, and cuts its path at the first space. */
const void *kernel_code(void)
{
    static void *copy;
    const size_t bytes = (size_t)(bundle_end - bundle);

    if (!copy && (copy = malloc(bytes)))
        memcpy(copy, bundle, bytes);
    return copy;
}
]])
  set_source_files_properties(${code}.c PROPERTIES OBJECT_DEPENDS ${code}.bundle)
  set_source_files_properties(${source} PROPERTIES LANGUAGE C)
  target_sources(${target} PRIVATE ${code}.c ${source})
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/examples)
  target_link_libraries(${target} PRIVATE anvil_lockstep)
endfunction()
