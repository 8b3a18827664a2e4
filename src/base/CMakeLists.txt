add_library(anvil_base OBJECT error.c)
target_include_directories(anvil_base PUBLIC ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(anvil_base PUBLIC anvil_headers)
