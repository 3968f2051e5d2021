find_package(Threads REQUIRED)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

add_library(ferry_test_support STATIC support/device.cpp support/paged.cpp)
target_link_libraries(ferry_test_support PUBLIC ferry_catch_main ferry_reference ferry_run_support)

# The cases are compiled once, as a few large units without optimisation, and linked against each library.
add_library(ferry_test_cases OBJECT
  ops/arguments_test.cpp ops/attend_test.cpp ops/attention_test.cpp ops/cache_test.cpp ops/elementwise_test.cpp
  ops/experts_test.cpp ops/formats_test.cpp ops/fused_test.cpp ops/gemm_test.cpp ops/multi_head_test.cpp ops/reduce_test.cpp
  ops/host_loops_test.cpp ops/host_product_test.cpp ops/indexer_test.cpp ops/linear_test.cpp
  ops/norm_test.cpp ops/recall_test.cpp ops/rope_test.cpp ops/route_test.cpp ops/sampling_test.cpp
  ops/tuned_product_test.cpp ops/edges_test.cpp ops/dependencies_test.cpp
  ops/arithmetic_test.cpp ops/convolution_test.cpp ops/gather_test.cpp ops/gguf_test.cpp ops/pooled_test.cpp
  ops/streams_test.cpp
  lib/c_interface_test.cpp lib/network_test.cpp lib/spread_test.cpp
  lib/calibration_test.cpp lib/config_test.cpp lib/decoder_test.cpp lib/draft_test.cpp lib/files_test.cpp
  lib/generate_test.cpp lib/pooled_test.cpp lib/step_test.cpp lib/serve_test.cpp lib/exchange_test.cpp offload/context_test.cpp
  offload/overlap_test.cpp offload/stream_test.cpp offload/view_test.cpp tools/kernel_list_test.cpp
  tools/progress_bar_test.cpp tools/trace_test.cpp vulkan/shaders_test.cpp)
target_compile_options(ferry_test_cases PRIVATE -O0)
set_source_files_properties(ops/host_product_test.cpp PROPERTIES COMPILE_OPTIONS "${ferry_openmp_flags}")
set_target_properties(ferry_test_cases PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 18)
target_link_libraries(ferry_test_cases PUBLIC ferry_test_support nlohmann_json::nlohmann_json Threads::Threads
                                              ${CMAKE_DL_LIBS})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/data ${PROJECT_BINARY_DIR}/tests/data SYMBOLIC)

foreach(flavour IN LISTS ferry_flavours)
  add_executable(ferry-tests-${flavour})
  target_link_libraries(ferry-tests-${flavour} PRIVATE ferry_test_cases ferry::${flavour})
endforeach()

# Tests that take gigabytes or hundreds of calls gain nothing from a sanitizer's slowness.
if(FERRY_SANITIZE)
  set(selection "~[long]~[large]~[tuned]")
else()
  set(selection "~[tuned],[.large]~[tuned]")
endif()

# Tests take the last device: the stand-in, if there is one. The host has loops of its own, so it runs them too.
list(GET ferry_test_devices -1 device)
string(REPLACE "gpu:0" "standin" suffix ${device})
ferry_add_test(library ${device} ferry-tests-omp ${selection})
if(FERRY_STANDIN)
  ferry_add_test(library host ferry-tests-omp ${selection})
elseif(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  ferry_add_test(library_avx2 host ferry-tests-omp "~[long]~[large]~[tuned]")
  set_property(TEST library_avx2.host APPEND PROPERTY ENVIRONMENT FERRY_HOST_ISA=avx2)
endif()
foreach(name ferry_run ferry_bench ferry_quantize routing ferry_bench_node devices)
  ferry_add_python_test(${name} ${device})
endforeach()
foreach(name nodes graphs ferry_onnx)
  ferry_add_test(network_${name} ${device} ${FERRY_TEST_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/network/${name}_test.py)
endforeach()
if(FERRY_STANDIN)
  ferry_add_test(network_graphs host ${FERRY_TEST_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/network/graphs_test.py)
endif()
if(FERRY_MPI)
  ferry_add_python_test(mpi ${device})
  set_property(TEST mpi.${suffix} APPEND PROPERTY ENVIRONMENT FERRY_MPI_EXAMPLE=$<TARGET_FILE:mpi-teams>)
  if(FERRY_STANDIN)
    add_library(fake_nccl SHARED tools/fake_nccl.cpp)
    set_target_properties(fake_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 COMPILE_OPTIONS -fno-sanitize=all
                                               LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/fake-nccl)
    target_link_libraries(fake_nccl PRIVATE MPI::MPI_CXX)
    set_property(TEST mpi.standin APPEND PROPERTY ENVIRONMENT FERRY_FAKE_NCCL=$<TARGET_FILE:fake_nccl>)
  endif()
endif()
# An interpreter has no sanitizer's runtime.
if(NOT FERRY_SANITIZE)
  find_program(FERRY_TORCH_PYTHON python3 HINTS /usr/bin DOC "With PyTorch")
  foreach(name bindings operators network edges checkpoints families gguf decoder text chat torch)
    set(python ${FERRY_TEST_PYTHON})
    if(name STREQUAL "torch")
      set(python ${FERRY_TORCH_PYTHON})
    endif()
    ferry_add_test(python_${name} host ${python} ${CMAKE_CURRENT_SOURCE_DIR}/python/${name}_test.py)
    set_property(TEST python_${name}.host APPEND PROPERTY ENVIRONMENT FERRY_LIBRARY=$<TARGET_FILE:ferry_omp>
                 PYTHONPATH=${PROJECT_SOURCE_DIR}/lib/python:${CMAKE_CURRENT_SOURCE_DIR}/tools)
  endforeach()
endif()
# tests/packaging runs it in CI, and a bundle on a GPU.
if(TARGET ferry::fortran)
  add_executable(fortran-module-test fortran/module_test.f90)
  target_link_libraries(fortran-module-test PRIVATE ferry::fortran ferry::${ferry_best_flavour})
endif()
if(FERRY_STANDIN)
  ferry_add_python_test(no_transfer gpu:0)
  add_executable(ferry-unified-tests offload/unified_test.cpp)
  target_link_libraries(ferry-unified-tests PRIVATE ferry_catch_main ferry_internal ferry::omp)
  ferry_enable_offload(ferry-unified-tests)
  ferry_add_test(example_unified_memory gpu:0 ferry-unified-tests)
elseif(NOT FERRY_GPU_ARCHS)
  add_test(NAME build_llvm COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/scripts/build_llvm_test.sh)
  add_subdirectory(backend)
  ferry_add_python_test(docs host)
  ferry_add_python_test(sweep host)
  ferry_add_test(random_gguf host ${FERRY_TEST_PYTHON} ${CMAKE_CURRENT_SOURCE_DIR}/tools/random_gguf_test.py)
  ferry_add_python_test(includes host)
  ferry_add_python_test(setup host)
  ferry_add_python_test(report host)
  ferry_add_python_test(node_report host)
  ferry_add_python_test(resources host)
  add_library(fake_file_system SHARED tools/fake_file_system.cpp)
  target_compile_options(fake_file_system PRIVATE -U_FORTIFY_SOURCE)
  ferry_add_python_test(outputs host)
  set_property(TEST outputs.host APPEND PROPERTY ENVIRONMENT FERRY_FAKE_FILE_SYSTEM=$<TARGET_FILE:fake_file_system>)
  add_library(fake_roctx SHARED tools/fake_roctx.cpp)
  ferry_add_python_test(profiling host)
  set_property(TEST profiling.host APPEND PROPERTY ENVIRONMENT FERRY_FAKE_ROCTX=$<TARGET_FILE:fake_roctx>)
else()
  add_executable(teacher-force hardware/teacher_force.cpp)
  add_executable(project-ranks hardware/project_ranks.cpp)
  foreach(program teacher-force project-ranks)
    target_link_libraries(${program} PRIVATE ferry::${ferry_best_flavour} ferry_support)
  endforeach()
endif()

# The tile primitives, on a GPU and in the emulator.
add_library(ferry_tile_cases OBJECT EXCLUDE_FROM_ALL offload/tile_test.cpp)
target_compile_options(ferry_tile_cases PRIVATE -O0)
target_link_libraries(ferry_tile_cases PUBLIC ferry_test_support)
if(FERRY_TUNED_ARCHS)
  target_link_libraries(ferry-tests-hip PRIVATE ferry_tile_cases)
  ferry_add_hip_sources(ferry-tests-hip offload/tile_kernels.hip)
endif()

if(FERRY_VULKAN)
  add_subdirectory(vulkan)
endif()
add_subdirectory(doctor)
add_subdirectory(emulator)
