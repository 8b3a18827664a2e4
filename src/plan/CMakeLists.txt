add_library(anvil_plan OBJECT
            gated.c kernel.c late.c launch.c lifetime.c record.c registry.c stream.c stuck.c
            turn.c watchdog.c)
target_link_libraries(anvil_plan PUBLIC anvil_sdma rocm::hiprtc)
