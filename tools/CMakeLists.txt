if(FERRY_BUILD_TESTS)
  set(needed REQUIRED)
endif()
find_package(CLI11 2.1 QUIET ${needed})
find_package(benchmark 1.7 QUIET ${needed})
if(NOT CLI11_FOUND)
  message(STATUS "Ferry: no programs, since CLI11 was not found")
  return()
endif()

# CLI11 is most of a program's compile time, and none of its run time.
set_source_files_properties(ferry_run.cpp ferry_bench.cpp ferry_quantize.cpp ferry_onnx.cpp
                            PROPERTIES COMPILE_OPTIONS -O0)

# It may run before a sanitizer has started.
set_source_files_properties(brief_spin.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)

add_library(ferry_run_support STATIC
  run/kernel_list.cpp run/progress_bar.cpp run/prompt_logits.cpp run/routing_log.cpp run/token_list.cpp run/trace.cpp
  run/world.cpp)
target_link_libraries(ferry_run_support PUBLIC ferry_support PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
add_executable(ferry-run ferry_run.cpp brief_spin.cpp)
target_link_libraries(ferry-run PRIVATE ferry::${ferry_best_flavour} ferry_run_support CLI11::CLI11 OpenMP::OpenMP_CXX)
ferry_install_program(ferry-run)
if(FERRY_MPI)
  add_library(ferry_run_mpi MODULE run/mpi_plug_in.cpp)
  target_link_libraries(ferry_run_mpi PRIVATE ferry::mpi ferry_internal MPI::MPI_CXX)
  target_link_options(ferry_run_mpi PRIVATE LINKER:--as-needed)
  add_dependencies(ferry-run ferry_run_mpi)
  ferry_install_program(ferry_run_mpi)
endif()

add_subdirectory(${PROJECT_SOURCE_DIR}/lib/quantize ${PROJECT_BINARY_DIR}/quantize)
add_executable(ferry-quantize ferry_quantize.cpp brief_spin.cpp)
target_link_libraries(ferry-quantize PRIVATE ferry_quantizer ferry::omp ferry_run_support CLI11::CLI11)
ferry_link_offload(ferry-quantize)
ferry_install_program(ferry-quantize)

add_executable(ferry-onnx ferry_onnx.cpp brief_spin.cpp)
target_link_libraries(ferry-onnx PRIVATE ferry::omp ferry_support CLI11::CLI11 OpenMP::OpenMP_CXX)
ferry_install_program(ferry-onnx)

add_subdirectory(${PROJECT_SOURCE_DIR}/offload/doctor ${PROJECT_BINARY_DIR}/doctor)

if(NOT benchmark_FOUND)
  message(STATUS "Ferry: no ferry-bench, since Google Benchmark was not found")
  return()
endif()
add_subdirectory(${PROJECT_SOURCE_DIR}/benchmarks ${PROJECT_BINARY_DIR}/benchmarks)
add_executable(ferry-bench ferry_bench.cpp)
target_link_libraries(ferry-bench PRIVATE ferry_benchmarks ferry_node CLI11::CLI11)
ferry_link_offload(ferry-bench)
ferry_install_program(ferry-bench)

# Python follows the link, and finds the script's package beside it.
set(scripts ${CMAKE_INSTALL_DATADIR}/ferry)
install(PROGRAMS ${PROJECT_SOURCE_DIR}/benchmarks/node_report.py DESTINATION ${scripts} COMPONENT ferry)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/benchmarks/reporting DESTINATION ${scripts} COMPONENT ferry
        PATTERN __pycache__ EXCLUDE)
file(RELATIVE_PATH script ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_DATADIR}/ferry/node_report.py)
file(CREATE_LINK ${script} ${CMAKE_CURRENT_BINARY_DIR}/ferry-node-report SYMBOLIC)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ferry-node-report TYPE BIN COMPONENT ferry)
