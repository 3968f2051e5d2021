# How tests are registered with CTest.
#
#   ferry_test_devices                        the devices that a test can count on in this build
#   ferry_add_test(name device command...)    one test on one of them
#   ferry_add_python_test(name device)        tests/tools/<name>_test.py

find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
find_program(FERRY_TEST_PYTHON python HINTS ${PROJECT_SOURCE_DIR}/.deps/python/bin DOC "With the packages of scripts/setup.sh")

find_package(Catch2 3.3 REQUIRED HINTS ${PROJECT_SOURCE_DIR}/.deps/catch2)

add_library(ferry_catch_main INTERFACE)
target_link_libraries(ferry_catch_main INTERFACE Catch2::Catch2WithMain)
target_include_directories(ferry_catch_main INTERFACE ${PROJECT_SOURCE_DIR}/tests)

set(ferry_test_devices host)
if(FERRY_STANDIN)
  list(APPEND ferry_test_devices gpu:0)
endif()

function(ferry_add_test name device)
  string(REPLACE "gpu:0" "standin" suffix ${device})
  string(REPLACE ":0" "" suffix ${suffix})
  list(TRANSFORM ARGN REPLACE "^.*_test\\.py$" "${PROJECT_SOURCE_DIR}/tests/support/run_unittest.py;\\0")
  add_test(NAME ${name}.${suffix} COMMAND ${ARGN})
  # Tests run side by side, where threads that spin would hold each other up.
  set(environment FERRY_TEST_DEVICE=${device} OMP_WAIT_POLICY=passive OMP_NUM_THREADS=2
                  FERRY_BIN=${PROJECT_BINARY_DIR}/bin FERRY_CHECKPOINTS=${PROJECT_SOURCE_DIR}/tests/data
                  FERRY_FAKE_CUDA=${PROJECT_BINARY_DIR}/fake-cuda PYTHONDONTWRITEBYTECODE=1
                  ASAN_OPTIONS=allocator_may_return_null=1)
  if(name MATCHES "example|ferry_bench|routing")
    list(APPEND environment "LSAN_OPTIONS=suppressions='${PROJECT_SOURCE_DIR}/tests/support/two_images.supp'")
  endif()
  # Catch2 ends with 4 if it skipped every case.
  set_tests_properties(${name}.${suffix} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 900 SKIP_RETURN_CODE 4)
endfunction()

function(ferry_add_python_test name device)
  ferry_add_test(${name} ${device} ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/tools/${name}_test.py)
endfunction()

# The build for every GPU has no test programs, which the other builds run. It checks what only it can.
if(FERRY_TEST_ABSENT_GPU)
  add_library(fake_cuda SHARED ${PROJECT_SOURCE_DIR}/tests/tools/fake_cuda.cpp)
  set_target_properties(fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                             LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake-cuda)
  ferry_add_python_test(absent_gpu host)
  list(GET FERRY_GPU_ARCHS 0 first_arch)
  set_property(TEST absent_gpu.host APPEND PROPERTY ENVIRONMENT FERRY_FIRST_ARCH=${first_arch})
endif()

# Its libraries are as users build them, so they are the ones that get installed.
if(FERRY_TEST_ABSENT_GPU AND FERRY_MPI)
  foreach(name installed source)
    ferry_add_test(packaging_${name} host ${FERRY_TEST_PYTHON} ${PROJECT_SOURCE_DIR}/tests/packaging/${name}_test.py)
    set_property(TEST packaging_${name}.host APPEND PROPERTY ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/tools
                 FERRY_ROCM_DEVICE_LIBS=${FERRY_ROCM_DEVICE_LIBS} FERRY_HIP_INCLUDE=${FERRY_HIP_INCLUDE})
  endforeach()
  # Nothing installed points into the checkout, so a HIP in .deps/ is found as one from a site's module is.
  cmake_path(GET FERRY_HIP_LIBRARY PARENT_PATH folder)
  set_property(TEST packaging_installed.host APPEND PROPERTY ENVIRONMENT_MODIFICATION
               LD_LIBRARY_PATH=path_list_append:${folder})
endif()

if(FERRY_TEST_ABSENT_GPU AND FERRY_AUDIT_COMPILER)
  ferry_add_test(audit host ${Python3_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/audit/audit_test.py)
  set_property(TEST audit.host APPEND PROPERTY ENVIRONMENT
               FERRY_AUDIT_COMPILER=${FERRY_AUDIT_COMPILER} FERRY_OPENMP_COMPILER=${CMAKE_CXX_COMPILER}
               FERRY_ROCM_DEVICE_LIBS=${FERRY_ROCM_DEVICE_LIBS} FERRY_RUNTIME_DIR=${ferry_runtime_dir})
endif()

if(FERRY_TEST_ABSENT_GPU AND FERRY_TUNED_ARCHS MATCHES "gfx")
  add_subdirectory(${PROJECT_SOURCE_DIR}/tests/rocm)
endif()
