# Finds ROCm and defines the rocm:: targets. The installed package includes this file too.
#
# ROCm's own package files are not used: HIP's needs a HIP compiler, and libhsakmt's links libdrm
# by name, which may find another copy than ROCr's. Two copies cannot share the GPU's address space.

if(TARGET rocm::hip)
  return()
endif()

find_path(ANVIL_ROCM include/hsakmt/hsakmt.h
          PATHS $ENV{ROCM_PATH} ${ANVIL_ROCM_HINTS} NO_DEFAULT_PATH
          DOC "The prefix of ROCm 6.3 or newer")
if(NOT ANVIL_ROCM)
  message(FATAL_ERROR "No ROCm found. Set ROCM_PATH, or run anvil's scripts/setup to fetch one.")
endif()

file(STRINGS ${ANVIL_ROCM}/include/hsakmt/hsakmt.h has_queue_by_engine REGEX hsaKmtCreateQueueExt)
if(NOT has_queue_by_engine)
  message(FATAL_ERROR "The ROCm in ${ANVIL_ROCM} is older than 6.3. Set ROCM_PATH to a newer one.")
endif()

# A prefix that brings its own libstdc++ needs it loaded ahead of the system's older one.
# CMake and pkg-config take the flag as it stands, so it quotes its own paths.
set(ANVIL_ROCM_LIBSTDCXX "")
if(EXISTS ${ANVIL_ROCM}/lib/libstdc++.so.6)
  set(ANVIL_ROCM_LIBSTDCXX "-Wl,-rpath,\"${ANVIL_ROCM}/lib\",--push-state,--no-as-needed,\
\"${ANVIL_ROCM}/lib/libstdc++.so.6\",--pop-state")
endif()
add_library(rocm::libstdcxx INTERFACE IMPORTED GLOBAL)
target_link_libraries(rocm::libstdcxx INTERFACE ${ANVIL_ROCM_LIBSTDCXX})

function(anvil_rocm_library target)
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} INTERFACE ${ANVIL_ROCM}/include)
  foreach(name IN LISTS ARGN)
    find_library(ANVIL_ROCM_${name} ${name} REQUIRED
                 HINTS ${ANVIL_ROCM}/lib /opt/amdgpu/lib/${CMAKE_LIBRARY_ARCHITECTURE})
    target_link_libraries(${target} INTERFACE ${ANVIL_ROCM_${name}})
  endforeach()
  target_link_libraries(${target} INTERFACE rocm::libstdcxx)
endfunction()

anvil_rocm_library(rocm::hip amdhip64)
anvil_rocm_library(rocm::hiprtc hiprtc)
anvil_rocm_library(rocm::hsa hsa-runtime64)
anvil_rocm_library(rocm::drm drm_amdgpu drm numa)
anvil_rocm_library(rocm::hsakmt hsakmt drm_amdgpu drm numa)
target_compile_definitions(rocm::hip INTERFACE __HIP_PLATFORM_AMD__)
