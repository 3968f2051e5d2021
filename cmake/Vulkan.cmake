# The Vulkan backend: its shaders, compiled to SPIR-V and embedded, and the code around them.
#
#   ferry_vulkan_survey    what the loader shows, which the doctor links too
#   ferry_vulkan_objects   defines open_vulkan; ferry_no_vulkan takes its place in other libraries

add_library(ferry_no_vulkan OBJECT offload/vulkan/absent.cpp)
target_link_libraries(ferry_no_vulkan PRIVATE ferry_internal)
if(NOT FERRY_VULKAN)
  return()
endif()

find_program(FERRY_GLSLC glslc HINTS ${FERRY_VULKAN_PATH}/bin $ENV{VULKAN_SDK}/bin)
find_path(FERRY_VULKAN_INCLUDE vulkan/vulkan_raii.hpp HINTS ${FERRY_VULKAN_PATH}/include $ENV{VULKAN_SDK}/include)
set(folder ${PROJECT_BINARY_DIR}/generated/shaders)
set(glslc ${FERRY_GLSLC} --target-env=vulkan1.3 -I${PROJECT_SOURCE_DIR} -Werror)
file(WRITE ${folder}/trial.comp "#version 460\n#extension GL_KHR_cooperative_matrix : require\n"
                                "#extension GL_EXT_integer_dot_product : require\nvoid main() {}\n")
execute_process(COMMAND ${glslc} ${folder}/trial.comp -o ${folder}/trial.spv RESULT_VARIABLE failed OUTPUT_QUIET ERROR_QUIET)
if(FERRY_VULKAN_INCLUDE)
  file(STRINGS ${FERRY_VULKAN_INCLUDE}/vulkan/vulkan_core.h recent REGEX "define VK_VERSION_1_4 ")
endif()
if(failed OR NOT recent)
  set(found "${FERRY_GLSLC} and ${FERRY_VULKAN_INCLUDE}")
  unset(FERRY_GLSLC CACHE)
  unset(FERRY_VULKAN_INCLUDE CACHE)
  message(FATAL_ERROR "FERRY_VULKAN needs a glslc from 2025 or later and the headers of Vulkan 1.4, but there are only ${found}. "
                      "Set FERRY_VULKAN_PATH to a prefix with both, such as the Vulkan SDK's, or the .deps/shaders of "
                      "scripts/setup.sh vulkan")
endif()
message(STATUS "Ferry: shaders for Vulkan")

# glslc does not optimise: the driver does, once it knows the specialisation constants.
file(GLOB shaders CONFIGURE_DEPENDS ops/*/vulkan/*.comp)
set(declarations "")
set(definitions "")
set(outputs "")
foreach(shader IN LISTS shaders)
  cmake_path(GET shader STEM name)
  set(output ${folder}/${name}.inc)
  add_custom_command(OUTPUT ${output} COMMAND ${glslc} -mfmt=c -MD -MF ${output}.d ${shader} -o ${output}
                     DEPENDS ${shader} DEPFILE ${output}.d COMMENT "Compiling the shader ${name}" VERBATIM)
  list(APPEND outputs ${output})
  string(APPEND declarations "extern const Shader ${name};\n")
  string(APPEND definitions "constexpr std::uint32_t words_of_${name}[] =\n#include \"shaders/${name}.inc\"\n;\n"
                            "const Shader ${name}{words_of_${name}};\n")
endforeach()
file(CONFIGURE OUTPUT generated/offload/vulkan/shaders.hpp CONTENT
     "#pragma once\n#include \"offload/vulkan/pass.hpp\"\nnamespace ferry::vulkan::shaders {\n${declarations}}\n")
file(CONFIGURE OUTPUT ${folder}/words.cpp CONTENT
     "#include \"offload/vulkan/shaders.hpp\"\nnamespace ferry::vulkan::shaders {\n${definitions}}\n")
add_library(ferry_shaders STATIC ${folder}/words.cpp ${outputs})
target_link_libraries(ferry_shaders PRIVATE ferry_internal)
set_target_properties(ferry_shaders PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_library(ferry_vulkan_survey STATIC offload/vulkan/instance.cpp)
target_include_directories(ferry_vulkan_survey SYSTEM PUBLIC ${FERRY_VULKAN_INCLUDE})
target_link_libraries(ferry_vulkan_survey PUBLIC ferry_files ${CMAKE_DL_LIBS})

# Vulkan's C++ header is slow to compile, so the sources that include it are one unit.
add_library(ferry_vulkan_objects OBJECT offload/vulkan/backend.cpp offload/vulkan/memory.cpp offload/vulkan/pass.cpp
                                        offload/vulkan/pipelines.cpp offload/vulkan/queue.cpp)
set_target_properties(ferry_vulkan_objects PROPERTIES UNITY_BUILD ON)
file(GLOB sources CONFIGURE_DEPENDS ops/*/vulkan/*.cpp)
add_library(ferry_vulkan_kernels STATIC ${sources} ops/vulkan_kernels.cpp)
ferry_enable_openmp(ferry_vulkan_kernels)
target_link_libraries(ferry_vulkan_kernels PRIVATE ferry_internal ferry_shaders)
target_link_libraries(ferry_vulkan_objects PUBLIC ferry_vulkan_survey ferry_vulkan_kernels ferry_support)
