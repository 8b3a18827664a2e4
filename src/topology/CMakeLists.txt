add_library(anvil_topology OBJECT engines.c file.c kfd.c model.c)
target_link_libraries(anvil_topology PUBLIC anvil_base)
