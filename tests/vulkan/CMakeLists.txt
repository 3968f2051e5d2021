# Vulkan in software, under the validation layers, with the drivers that scripts/setup.sh unpacks.
set(lavapipe ${PROJECT_SOURCE_DIR}/.deps/lavapipe)
file(GLOB driver ${lavapipe}/share/vulkan/icd.d/lvp_icd.*.json)

foreach(kind fake idle)
  add_library(${kind}_vulkan SHARED ${kind}_loader.cpp)
  target_include_directories(${kind}_vulkan SYSTEM PRIVATE ${FERRY_VULKAN_INCLUDE})
  target_compile_options(${kind}_vulkan PRIVATE -O0)
  target_link_libraries(${kind}_vulkan PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${kind}_vulkan PROPERTIES OUTPUT_NAME vulkan SOVERSION 1
                                                  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${kind}-vulkan)
endforeach()

# A finding of the layers ends the process. Optimising the shaders would take longer than it saves.
function(ferry_add_vulkan_test name)
  ferry_add_test(${name} vulkan:0 ${ARGN})
  set_property(TEST ${name}.vulkan APPEND PROPERTY ENVIRONMENT
               LD_LIBRARY_PATH=${lavapipe}/lib VK_DRIVER_FILES=${driver} VK_LAYER_PATH=${lavapipe}/share/vulkan/explicit_layer.d
               VK_INSTANCE_LAYERS=VK_LAYER_KHRONOS_validation VK_LAYER_VALIDATE_SYNC=1
               VK_LAYER_DEBUG_ACTION=VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK
               GALLIVM_PERF=nopt XDG_CACHE_HOME=${PROJECT_BINARY_DIR}/vulkan-cache
               FAKE_VULKAN_LOADER=${lavapipe}/lib/libvulkan.so.1 FERRY_FAKE_VULKAN=${PROJECT_BINARY_DIR}/fake-vulkan
               FERRY_LIBRARY=$<TARGET_FILE:ferry_vulkan> PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/tools:${PROJECT_SOURCE_DIR}/lib/python)
endfunction()

set(served "~[host]~[gemm]~[convolution]~[arithmetic]~[network]~[exchange]~[long]~[large]")
if(NOT FERRY_TEST_ALL_TARGETS)
  string(APPEND served "~[heavy]")
endif()
ferry_add_vulkan_test(operators ferry-tests-vulkan "${served}~[decoder]~[step]")
ferry_add_vulkan_test(decoder ferry-tests-vulkan "[decoder]${served},[step]${served}")
ferry_add_vulkan_test(programs ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/programs_test.py)

ferry_add_test(radeon_shaders host ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/radeon_test.py)
set_property(TEST radeon_shaders.host APPEND PROPERTY ENVIRONMENT FERRY_RADV=${PROJECT_SOURCE_DIR}/.deps/radv/usr
             FAKE_VULKAN_LOADER=${lavapipe}/lib/libvulkan.so.1 PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/tools)

if(FERRY_TEST_ALL_TARGETS)
  set_property(TEST operators.vulkan radeon_shaders.host APPEND PROPERTY ENVIRONMENT FERRY_TEST_ALL_TYPES=1)
endif()
