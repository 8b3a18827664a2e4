add_library(anvil_criterion INTERFACE)
target_sources(anvil_criterion INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/criterion_runner.c)
target_include_directories(anvil_criterion INTERFACE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(anvil_criterion INTERFACE PkgConfig::CRITERION Threads::Threads)

# Tests link libanvil themselves, shared or static.
add_library(anvil_test_node STATIC node.c)
target_include_directories(anvil_test_node PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(anvil_test_node PUBLIC anvil_headers rocm::hip PkgConfig::CRITERION)

if(ANVIL_SANITIZE)
  add_executable(canary canary.c)
  set_target_properties(canary PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_link_libraries(canary PRIVATE anvil_criterion)
  anvil_add_command_test(sanitizer-canary COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/expect-failure
                         "detected memory leaks|data race" $<TARGET_FILE:canary>)
endif()
