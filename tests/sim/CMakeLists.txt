add_library(sim_bare OBJECT bare.c)
target_include_directories(sim_bare PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(sim_bare PUBLIC rocm::hsakmt PkgConfig::CRITERION)

anvil_add_test(sim-node SOURCES clock.c machines.c LIBRARIES sim_bare m)
anvil_add_test(sim-engines ADVERSARIAL SOURCES driver.c packets.c processes.c violations.c
               LIBRARIES sim_bare)
anvil_add_test(sim-rocm SOURCES rocm.c LIBRARIES sim_bare rocm::hip rocm::hiprtc rocm::hsa)
anvil_add_command_test(sim-rocm.adversarial NO_GPU SLOW
                       COMMAND $<TARGET_FILE:anvil-sim> --adversarial 1 --
                               $<TARGET_FILE:test-sim-rocm> --jobs 1)
anvil_add_command_test(sim-launcher NO_GPU
                       COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/launcher.sh $<TARGET_FILE:anvil-sim>
                               ${PROJECT_SOURCE_DIR}/../shared/topologies/kfd)
