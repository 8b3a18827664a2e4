# libfabric is loaded when a net opens, so only its headers are needed here.
pkg_check_modules(FABRIC REQUIRED libfabric>=1.17)

add_library(anvil_net_parts OBJECT
            channel.c chunk.c dial.c domain.c drain.c endpoint.c fabric.c job.c link.c net.c
            pairing.c place.c rails.c region.c schedule.c session.c staging.c transfer.c wire.c
            withdraw.c worker.c)
target_include_directories(anvil_net_parts PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_include_directories(anvil_net_parts SYSTEM PUBLIC ${FABRIC_INCLUDE_DIRS})
target_link_libraries(anvil_net_parts PUBLIC anvil_headers rocm::hsa Threads::Threads ${CMAKE_DL_LIBS})

anvil_add_library(anvil_net EXPORT_NAME net PARTS anvil_net_parts NEEDS ${CMAKE_DL_LIBS})
target_link_libraries(anvil_net PUBLIC anvil)
target_link_libraries(anvil_net_static PUBLIC anvil_static)
