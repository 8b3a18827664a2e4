pkg_check_modules(TOPOLOGY REQUIRED IMPORTED_TARGET GLOBAL expat hwloc>=2.1 libibverbs)

add_library(anvil_topology OBJECT
            arena.c capture.c capture_file.c engines.c file.c gpu_rails.c host_rails.c
            hwloc_file.c kfd.c links.c live_nics.c live_pci.c load.c model.c nics.c rccl_file.c
            saved.c warnings.c xml.c)
target_link_libraries(anvil_topology PUBLIC anvil_base PkgConfig::TOPOLOGY)
