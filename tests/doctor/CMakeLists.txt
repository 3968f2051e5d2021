add_library(doctor-fake-runtime MODULE fake_runtime.cpp)
add_library(doctor-fake-runtime-old MODULE fake_runtime.cpp)
target_compile_definitions(doctor-fake-runtime-old PRIVATE LACKS_SYMBOLS)
add_library(doctor-fake-runtime-undefined MODULE fake_runtime.cpp)
target_compile_definitions(doctor-fake-runtime-undefined PRIVATE UNDEFINED_SYMBOL)
target_link_options(doctor-fake-runtime-undefined PRIVATE LINKER:-z,undefs)
add_executable(doctor-fake-kernels fake_kernels.cpp)
target_include_directories(doctor-fake-kernels PRIVATE ${PROJECT_SOURCE_DIR})

set(fakes doctor-fake-runtime doctor-fake-runtime-old doctor-fake-runtime-undefined doctor-fake-kernels)
foreach(fake IN LISTS fakes)
  # They stand for vendors' files, which carry no sanitizer and resolve without one.
  target_compile_options(${fake} PRIVATE -fno-sanitize=all)
  target_link_options(${fake} PRIVATE -fno-sanitize=all)
  target_link_libraries(${fake} PRIVATE ${CMAKE_DL_LIBS})
endforeach()

add_executable(doctor_test
  binary_scenarios.cpp command_test.cpp doctor_test.cpp fake_elf.cpp fake_node.cpp node_scenarios.cpp vulkan_scenarios.cpp)
target_link_libraries(doctor_test PRIVATE ferry_doctor ferry_catch_main nlohmann_json::nlohmann_json)
add_dependencies(doctor_test ferry-doctor ${fakes})
list(JOIN FERRY_GPU_ARCHS " " archs)
if(FERRY_STANDIN)
  set(archs host)
endif()
target_compile_definitions(doctor_test PRIVATE FERRY_DOCTOR_TEST_ARCHS="${archs}")

# The test program finds the fakes beside itself and the doctor in ../bin, in a bundle as in the build.
set_target_properties(doctor_test ${fakes} PROPERTIES
  PREFIX ""
  UNITY_BUILD OFF
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_test(NAME doctor COMMAND doctor_test)
set_tests_properties(doctor PROPERTIES COST 100)  # slow under a sanitizer, so it starts first
