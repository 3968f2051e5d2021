# The library's objects with a backend that OpenMP knows nothing of.
add_executable(ferry-backend-tests backend.cpp backend_test.cpp $<TARGET_OBJECTS:ferry_objects>)
target_compile_options(ferry-backend-tests PRIVATE -O0)
target_link_libraries(ferry-backend-tests PRIVATE ferry_kernels ferry_no_vulkan ferry_support ferry_catch_main ${CMAKE_DL_LIBS})
ferry_link_offload(ferry-backend-tests)
ferry_add_test(backend host ferry-backend-tests)
