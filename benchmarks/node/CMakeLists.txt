find_package(Threads REQUIRED)

add_library(ferry_node_kernels OBJECT openmp_side_omp.cpp patterns_omp.cpp)
target_link_libraries(ferry_node_kernels PRIVATE ferry_internal)
ferry_enable_offload(ferry_node_kernels)

add_library(ferry_node_native STATIC thread_side.cpp)
target_link_libraries(ferry_node_native PRIVATE ferry_internal Threads::Threads)
ferry_enable_openmp(ferry_node_native)
if(FERRY_TUNED_ARCHS)
  ferry_add_hip_sources(ferry_node_native native_side.hip)
else()
  target_sources(ferry_node_native PRIVATE no_native_side.cpp)
endif()

# What is timed lies above. The rest is compiled as one unit, and not optimised, to keep the build short.
add_library(ferry_node OBJECT device_cases.cpp facts.cpp node.cpp pair_cases.cpp reporters.cpp site.cpp table.cpp
                              vulkan_cases.cpp)
target_compile_options(ferry_node PRIVATE -O0 -U_FORTIFY_SOURCE)
set_target_properties(ferry_node PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(ferry_node PRIVATE ferry_internal benchmark::benchmark nlohmann_json::nlohmann_json ferry_doctor
                                 PUBLIC ferry_node_native $<TARGET_OBJECTS:ferry_node_kernels>)
