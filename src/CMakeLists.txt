add_library(anvil_headers INTERFACE)
target_include_directories(anvil_headers INTERFACE
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

# Calls within the library bind to it, so they can be inlined.
add_compile_options(-fno-semantic-interposition)

add_subdirectory(base)
add_subdirectory(topology)
add_subdirectory(sdma)
add_subdirectory(plan)
set(anvil_parts anvil_base anvil_topology anvil_sdma anvil_plan)

add_library(anvil SHARED)
add_library(anvil::anvil ALIAS anvil)
target_link_libraries(anvil PUBLIC anvil_headers PRIVATE ${anvil_parts})
target_link_options(anvil PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/anvil.map
                    LINKER:-Bsymbolic-functions)
set_target_properties(anvil PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/anvil.map)

if(ANVIL_BUILD_NET)
  add_subdirectory(net)
endif()
