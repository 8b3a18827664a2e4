add_library(anvil_headers INTERFACE)
target_include_directories(anvil_headers INTERFACE
                           $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)

add_subdirectory(base)
add_subdirectory(topology)
add_subdirectory(sdma)
if(ANVIL_BUILD_NET)
  add_subdirectory(net)
endif()
