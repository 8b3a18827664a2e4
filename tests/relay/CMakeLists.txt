anvil_add_test(route-policy NO_GPU SOURCES choice.c fabrics.c schedules.c
               LIBRARIES anvil_route_policy anvil_base)

add_library(anvil_test_jobs STATIC jobs.c)
target_link_libraries(anvil_test_jobs PUBLIC anvil_test_node anvil)

anvil_add_test(routes ADVERSARIAL SOURCES routes.c processes.c LIBRARIES anvil_test_jobs)
anvil_add_test(route-machines SOURCES machines.c errors.c LIBRARIES anvil_test_jobs)
anvil_add_test(route-deadlock SOURCES deadlock.c LIBRARIES anvil_test_jobs)
