add_library(ferry_benchmarks OBJECT
  attention_cases.cpp data.cpp expert_cases.cpp fused_cases.cpp host_cases.cpp host_ceilings.cpp indexer_cases.cpp
  linear_cases.cpp model_cases.cpp pooled_cases.cpp routing.cpp row_cases.cpp sequences.cpp simulation_cases.cpp suite.cpp
  tensor_cases.cpp through_vulkan.cpp timing.cpp)
ferry_enable_openmp(ferry_benchmarks)
add_library(ferry_benchmark_kernels OBJECT device_omp.cpp)
target_link_libraries(ferry_benchmark_kernels PRIVATE ferry_internal)
ferry_enable_offload(ferry_benchmark_kernels)
target_link_libraries(ferry_benchmarks PUBLIC ferry::${ferry_best_flavour} ferry_reference ferry_support
                                              benchmark::benchmark $<TARGET_OBJECTS:ferry_benchmark_kernels>)

add_library(ferry_benchmark_native STATIC)
set_target_properties(ferry_benchmark_native PROPERTIES LINKER_LANGUAGE CXX)
target_link_libraries(ferry_benchmark_native PRIVATE ferry_internal)
if(FERRY_TUNED_ARCHS)
  ferry_add_hip_sources(ferry_benchmark_native native.hip)
else()
  target_sources(ferry_benchmark_native PRIVATE no_native.cpp)
endif()
target_link_libraries(ferry_benchmarks PUBLIC ferry_benchmark_native)

add_subdirectory(node)
