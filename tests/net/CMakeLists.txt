include_directories(${PROJECT_SOURCE_DIR}/src)
include_directories(SYSTEM ${FABRIC_INCLUDE_DIRS})
set(net ${PROJECT_SOURCE_DIR}/src/net)

anvil_add_test(net-wire NO_GPU SOURCES wire.c ${net}/pairing.c ${net}/wire.c LIBRARIES anvil)

add_library(anvil_test_peer STATIC peer.c programs.c)
target_link_libraries(anvil_test_peer PUBLIC anvil_test_node anvil_net)

add_executable(test-net channels.c faults.c rails.c ${net}/wire.c)
target_link_libraries(test-net PRIVATE anvil_test_peer anvil_criterion)
set_target_properties(test-net PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
anvil_add_command_test(net NO_GPU
                       COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/isolated $<TARGET_FILE:test-net> --jobs 2)

anvil_add_test(net-gpu ADVERSARIAL SOURCES gpus.c LIBRARIES anvil_test_peer anvil_lockstep)
target_compile_definitions(test-net-gpu PRIVATE ANVIL_LOCKSTEP)
