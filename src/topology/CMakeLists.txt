pkg_check_modules(TOPOLOGY REQUIRED IMPORTED_TARGET GLOBAL expat hwloc>=2.1 libibverbs)
# libarchive is loaded when an archive is read, so only its headers are needed here.
pkg_check_modules(ARCHIVE REQUIRED libarchive>=3.5)

add_library(anvil_topology OBJECT
            arena.c capture.c capture_file.c engines.c file.c gpu_rails.c host_rails.c
            hwloc_file.c kfd.c links.c live_nics.c live_pci.c load.c model.c nics.c pack.c
            rccl_file.c saved.c unpack.c warnings.c xml.c)
target_include_directories(anvil_topology SYSTEM PRIVATE ${ARCHIVE_INCLUDE_DIRS})
target_link_libraries(anvil_topology PUBLIC anvil_base PkgConfig::TOPOLOGY ${CMAKE_DL_LIBS})
