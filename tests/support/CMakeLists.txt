add_library(anvil_criterion INTERFACE)
target_sources(anvil_criterion INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/criterion_arena.c)
target_include_directories(anvil_criterion INTERFACE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(anvil_criterion INTERFACE PkgConfig::CRITERION Threads::Threads)
