anvil_add_test(bench-frame NO_GPU SOURCES frame.c LIBRARIES anvil_bench_frame)

# Preloaded into anvil-bench, to show that it notices bad data.
add_library(anvil_short_copies MODULE short_copies.c)
target_link_libraries(anvil_short_copies PRIVATE anvil_headers ${CMAKE_DL_LIBS})
set_target_properties(anvil_short_copies PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

function(anvil_add_bench_test name)
  anvil_add_command_test(bench-${name} ${ARGN}
                         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/commands.sh ${name}
                                 $<TARGET_FILE:anvil-bench> $<TARGET_FILE:anvil_short_copies>)
endfunction()

anvil_add_bench_test(arguments NO_GPU)
anvil_add_bench_test(matrix SLOW)
anvil_add_bench_test(transfers)
anvil_add_bench_test(costs)
anvil_add_bench_test(targets SLOW)
anvil_add_bench_test(ops SLOW)
anvil_add_bench_test(check ADVERSARIAL)
anvil_add_bench_test(bad_data)
