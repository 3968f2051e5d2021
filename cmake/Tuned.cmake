# The compiler of the tuned kernels: nvcc for NVIDIA, the C++ compiler for AMD. It is driven by custom commands, as
# CMake's HIP language finds neither Debian's ROCm nor a way to use nvcc.
#
#   FERRY_TUNED_ARCHS                         the architectures that get tuned kernels; empty if there is no ferry::hip
#   ferry_add_hip_sources(target source)      compiles it for all of those at once, and links the vendor's runtime
#   ferry_add_tuned_kernels(library)          likewise for those of ops/, but for each architecture by itself

if(NOT FERRY_TUNED MATCHES "^(auto|nvidia|amd|none)$")
  message(FATAL_ERROR "FERRY_TUNED is \"${FERRY_TUNED}\"; expected auto, nvidia, amd or none")
endif()
set(FERRY_TUNED_ARCHS "")
set(missing "FERRY_GPU_ARCHS has no architecture with tuned kernels (see docs/support.md)")
set(nvidia "")
set(amd "")
foreach(arch IN LISTS FERRY_GPU_ARCHS)
  if(ferry_target_flags_${arch} AND arch MATCHES "^sm_")
    list(APPEND nvidia ${arch})
  elseif(ferry_target_flags_${arch})
    list(APPEND amd ${arch})
  endif()
endforeach()

if(FERRY_TUNED MATCHES "auto|nvidia" AND nvidia)
  # The site's own toolkit if there is one, else the one that assembles the OpenMP kernels.
  find_program(FERRY_NVCC nvcc HINTS ${CUDAToolkit_ROOT} $ENV{CUDAToolkit_ROOT} PATHS /usr/local/cuda ${FERRY_CUDA_PATH}
               PATH_SUFFIXES bin)
  file(REAL_PATH ${FERRY_NVCC} nvcc)
  cmake_path(SET toolkit NORMALIZE ${nvcc}/../..)
  find_library(FERRY_CUDART cudart_static HINTS ${toolkit} ${toolkit}/../cuda PATH_SUFFIXES lib64 lib)
  set(missing "nvcc and its static runtime were not found (set CUDAToolkit_ROOT)")
  if(FERRY_NVCC AND FERRY_CUDART)
    set(FERRY_TUNED_ARCHS ${nvidia})
    set(ferry_hip_vendor nvidia)
    set(ferry_hip_command ${FERRY_NVCC} -x cu -Xcompiler=-fPIC,-fvisibility=hidden)
    set(ferry_hip_runtime ${FERRY_CUDART} ${CMAKE_DL_LIBS} pthread rt)
  endif()
endif()

if(FERRY_TUNED MATCHES "auto|amd" AND amd AND NOT FERRY_TUNED_ARCHS)
  set(roots ${FERRY_ROCM_PATH} $ENV{ROCM_PATH} /opt/rocm)
  find_path(FERRY_HIP_INCLUDE hip/hip_runtime.h HINTS ${roots} PATH_SUFFIXES include)
  find_library(FERRY_HIP_LIBRARY amdhip64 HINTS ${roots} PATH_SUFFIXES lib)
  set(missing "HIP was not found (set FERRY_ROCM_PATH)")
  if(FERRY_HIP_INCLUDE AND FERRY_HIP_LIBRARY)
    set(FERRY_TUNED_ARCHS ${amd})
    cmake_path(GET FERRY_HIP_INCLUDE PARENT_PATH rocm)
    set(hip_flags -x hip --rocm-path=${rocm} -fPIC -fvisibility=hidden -Wall)
    # --rocm-path puts the headers after the system's, where a distribution may have another HIP.
    if(NOT FERRY_HIP_INCLUDE IN_LIST CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES)
      list(APPEND hip_flags -isystem ${FERRY_HIP_INCLUDE})
    endif()
    if(FERRY_ROCM_DEVICE_LIBS)
      list(APPEND hip_flags --rocm-device-lib-path=${FERRY_ROCM_DEVICE_LIBS})
    endif()
    set(ferry_hip_vendor amd)
    set(ferry_hip_command ${CMAKE_CXX_COMPILER} ${hip_flags})
    if(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 22)
      list(APPEND ferry_hip_command ${ferry_tuned_new_clang_flags})
    endif()
    set(ferry_audit_command ${FERRY_AUDIT_COMPILER} ${hip_flags} ${ferry_tuned_new_clang_flags}
                             --offload-device-only --no-gpu-bundle-output -Wno-unused-command-line-argument)
    set(ferry_hip_runtime ${FERRY_HIP_LIBRARY})
  endif()
endif()

if(FERRY_TUNED_ARCHS)
  message(STATUS "Ferry: tuned kernels for ${FERRY_TUNED_ARCHS}")
elseif(FERRY_TUNED MATCHES "nvidia|amd")
  message(FATAL_ERROR "FERRY_TUNED is ${FERRY_TUNED}, but ${missing}")
elseif(FERRY_TUNED STREQUAL "auto")
  message(STATUS "Ferry: no ferry::hip, since ${missing}")
endif()

function(ferry_compile_hip source object)
  cmake_path(ABSOLUTE_PATH source)
  cmake_path(GET source STEM name)
  cmake_path(GET object FILENAME file)
  set(flags ferry_tuned_${ferry_hip_vendor}_flags)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${CMAKE_CXX_COMPILER_LAUNCHER} ${ARGN} -std=c++20 ${${flags}} ${${flags}_${name}}
            -I${PROJECT_SOURCE_DIR} -I${PROJECT_SOURCE_DIR}/offload/include -I${PROJECT_SOURCE_DIR}/ops/include
            -MD -MF ${object}.d -c ${source} -o ${object}
    DEPENDS ${source}
    DEPFILE ${object}.d
    COMMENT "Building HIP object ${file}"
    VERBATIM)
endfunction()

function(ferry_link_hip_objects target)
  target_sources(${target} PRIVATE ${ARGN})
  add_custom_target(${target}_objects DEPENDS ${ARGN})
  add_dependencies(${target} ${target}_objects)
  target_link_libraries(${target} PRIVATE ${ferry_hip_runtime})
endfunction()

function(ferry_add_hip_sources target source)
  set(command ${ferry_hip_command})
  foreach(arch IN LISTS FERRY_TUNED_ARCHS)
    list(APPEND command ${ferry_target_flags_${arch}})
  endforeach()
  ferry_compile_hip(${source} ${CMAKE_CURRENT_BINARY_DIR}/${target}_hip.o ${command})
  ferry_link_hip_objects(${target} ${CMAKE_CURRENT_BINARY_DIR}/${target}_hip.o)
endfunction()

# Sets `sources`, and the `macros` that they need. A file in `folder` takes the place of the one of its name in tuned/.
function(ferry_tuned_sources arch folder)
  set(ops ${PROJECT_SOURCE_DIR}/ops)
  file(GLOB sources RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${ops}/*.hip ${ops}/*/tuned/*.hip)
  if(folder)
    file(GLOB own RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${ops}/*/${folder}/*.hip)
    list(TRANSFORM own REPLACE /${folder}/ /tuned/ OUTPUT_VARIABLE replaced)
    list(REMOVE_ITEM sources ${replaced})
  endif()
  set(sources ${sources} ${own} PARENT_SCOPE)
  list(TRANSFORM ferry_target_primitives_${arch} PREPEND FERRY_PRIMITIVES= OUTPUT_VARIABLE shared)
  set(macros FERRY_TARGET=${arch} ${shared} PARENT_SCOPE)
endfunction()

# Appends to `objects`.
function(ferry_compile_tuned arch)
  ferry_tuned_sources(${arch} "${ferry_target_folder_${arch}}")
  list(TRANSFORM macros PREPEND -D)
  # These have no kernel, so nearly all their compile time goes into headers. They are joined.
  set(choosers ${sources})
  list(FILTER choosers INCLUDE REGEX "/(choice|experts|heads|mla|product|tuned_kernels).hip$")
  list(REMOVE_ITEM sources ${choosers})
  list(TRANSFORM choosers REPLACE ".+" "#include \"\\0\"\n")
  string(JOIN "" text ${choosers})
  set(joined ${CMAKE_CURRENT_BINARY_DIR}/generated/${arch}/tuned_kernels.hip)
  file(CONFIGURE OUTPUT ${joined} CONTENT "${text}")
  foreach(source IN LISTS sources joined)
    string(REPLACE ${joined} tuned_kernels.hip name ${source})
    string(MAKE_C_IDENTIFIER ${arch}/${name} name)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
    string(REPLACE "<object>" ${object} command "${ARGN}")
    ferry_compile_hip(${source} ${object} ${command} ${ferry_target_flags_${arch}} ${macros})
    list(APPEND objects ${object})
  endforeach()
  set(objects ${objects} PARENT_SCOPE)
endfunction()

function(ferry_add_tuned_kernels library)
  set(objects "")
  foreach(arch IN LISTS FERRY_TUNED_ARCHS)
    ferry_compile_tuned(${arch} ${ferry_hip_command})
  endforeach()
  ferry_link_hip_objects(${library} ${objects})
  if(FERRY_AUDIT_COMPILER)
    # LLVM 19 can build no library for these.
    set(newer gfx950)
    if(FERRY_TEST_ALL_TARGETS)
      list(APPEND newer gfx1201)
    endif()
    foreach(arch IN LISTS newer)
      # Without a host pass the driver ignores -MF.
      ferry_compile_tuned(${arch} ${ferry_audit_command} -Xclang -dependency-file -Xclang <object>.d)
    endforeach()
    add_custom_target(ferry_audited_code ALL DEPENDS ${objects})
    list(FILTER objects EXCLUDE REGEX "tuned_kernels")
    list(JOIN objects "\n" lines)
    file(WRITE ${PROJECT_BINARY_DIR}/audited_code.txt "${lines}\n")
  endif()
endfunction()
