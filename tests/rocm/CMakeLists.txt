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
target_link_libraries(ferry-rocm-tests PRIVATE fake_rocm ferry_no_vulkan ferry_support ferry_catch_main
                                               OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
set_target_properties(ferry-rocm-tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
ferry_add_test(rocm host ferry-rocm-tests)

# The real libomptarget, against a fake of the HSA runtime. It opens one only if every function is there.
add_library(fake_hsa SHARED fake_hsa.cpp)
target_include_directories(fake_hsa PRIVATE ${FERRY_HIP_INCLUDE})
set(folder ${CMAKE_CURRENT_BINARY_DIR}/fake-hsa)
set_target_properties(fake_hsa PROPERTIES OUTPUT_NAME hsa-runtime64 SOVERSION 1 CXX_VISIBILITY_PRESET default
                                          LIBRARY_OUTPUT_DIRECTORY ${folder})
foreach(name init shut_down signal_destroy queue_destroy amd_signal_create amd_register_system_event_handler)
  target_link_options(fake_hsa PRIVATE LINKER:--defsym=hsa_${name}=fake_succeed)
endforeach()
foreach(name status_string system_get_info signal_create signal_store_relaxed signal_store_screlease
             signal_wait_scacquire signal_load_scacquire signal_subtract_screlease queue_load_read_index_scacquire
             queue_add_write_index_relaxed memory_copy executable_create executable_create_alt executable_destroy
             executable_freeze executable_validate executable_symbol_get_info executable_get_symbol_by_name
             executable_iterate_symbols executable_load_code_object code_object_deserialize code_object_destroy
             amd_agent_memory_pool_get_info amd_memory_pool_allocate amd_memory_pool_free amd_memory_async_copy
             amd_agents_allow_access amd_memory_lock amd_memory_unlock amd_memory_fill amd_signal_async_handler
             amd_pointer_info)
  target_link_options(fake_hsa PRIVATE LINKER:--defsym=hsa_${name}=fake_refuse)
endforeach()
foreach(program count-devices count-devices-unified)
  add_executable(${program} count_devices.cpp)
  target_link_libraries(${program} PRIVATE ferry::omp)
  set_target_properties(${program} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${folder})
endforeach()
target_link_libraries(count-devices PRIVATE ${FERRY_LIBOMPTARGET} OpenMP::OpenMP_CXX)
target_compile_definitions(count-devices-unified PRIVATE UNIFIED)
ferry_enable_offload(count-devices-unified)
ferry_add_test(rocm_start host ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/start_test.py)
set_property(TEST rocm_start.host APPEND PROPERTY ENVIRONMENT FERRY_FAKE_HSA=${folder}
             PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/tools)
