# The library's own context and drivers, against a fake of ROCm's two runtimes.

add_library(fake_rocm SHARED fake_rocm.cpp)
target_include_directories(fake_rocm PUBLIC ${PROJECT_SOURCE_DIR} PRIVATE ${FERRY_HIP_INCLUDE})
set_target_properties(fake_rocm PROPERTIES OUTPUT_NAME hsa-runtime64 SOVERSION 1 CXX_VISIBILITY_PRESET default
                                           LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

get_target_property(sources ferry_objects SOURCES)
list(FILTER sources INCLUDE REGEX "/offload/(driver/)?[a-z_]*\\.cpp$")
list(FILTER sources EXCLUDE REGEX "target_runtime\\.cpp$")
add_executable(ferry-rocm-tests rocm_test.cpp ${sources})
set_source_files_properties(rocm_test.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_compile_options(ferry-rocm-tests PRIVATE -O0)
target_link_libraries(ferry-rocm-tests PRIVATE fake_rocm ferry_support ferry_catch_main OpenMP::OpenMP_CXX
                                               ${CMAKE_DL_LIBS})
set_target_properties(ferry-rocm-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
ferry_add_test(rocm host ferry-rocm-tests)
