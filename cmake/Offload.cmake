# OpenMP and offload flags. They are always private, so that none reaches a caller's targets.
#
#   ferry_enable_openmp(target)    compiles with host OpenMP
#   ferry_link_offload(target)     links device code and the runtimes
#   ferry_enable_offload(target)   compiles target regions for the devices, and links them
#   ferry_link_kernels(library)    gives a library the portable kernels

find_package(OpenMP REQUIRED COMPONENTS CXX)
separate_arguments(ferry_openmp_flags NATIVE_COMMAND "${OpenMP_CXX_FLAGS}")

foreach(arch IN LISTS FERRY_GPU_ARCHS)
  if(NOT arch MATCHES "^(sm_[0-9]+|gfx[0-9a-f]+)$")
    message(FATAL_ERROR "FERRY_GPU_ARCHS holds \"${arch}\"; expected names such as sm_90 or gfx942, separated by ;")
  endif()
endforeach()
if(FERRY_GPU_ARCHS AND FERRY_STANDIN)
  # Such a library would "offload" to the CPU wherever the GPU is missing.
  message(FATAL_ERROR "FERRY_STANDIN and FERRY_GPU_ARCHS exclude each other")
endif()

set(FERRY_OFFLOAD OFF)
set(ferry_offload_flags "")
set(ferry_offload_link_flags "")
if(FERRY_GPU_ARCHS OR FERRY_STANDIN)
  if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
    message(FATAL_ERROR "Offload needs Clang, but the compiler is ${CMAKE_CXX_COMPILER_ID}. "
                        "Set CMAKE_CXX_COMPILER, or empty FERRY_GPU_ARCHS for a host-only library")
  endif()
  set(FERRY_OFFLOAD ON)

  # Clang adds no run path, and another libomptarget on the system would not match its code.
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-resource-dir OUTPUT_VARIABLE resources
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  execute_process(COMMAND ${CMAKE_CXX_COMPILER} -dumpmachine OUTPUT_VARIABLE triple OUTPUT_STRIP_TRAILING_WHITESPACE)
  cmake_path(SET llvm_libraries NORMALIZE ${resources}/../..)
  find_library(FERRY_LIBOMPTARGET omptarget HINTS ${llvm_libraries} ${llvm_libraries}/${triple} NO_DEFAULT_PATH)
  if(NOT FERRY_LIBOMPTARGET)
    message(FATAL_ERROR "${CMAKE_CXX_COMPILER} has no libomptarget in ${llvm_libraries} (Debian: libomp-19-dev)")
  endif()
  cmake_path(GET FERRY_LIBOMPTARGET PARENT_PATH ferry_runtime_dir)
  list(PREPEND CMAKE_BUILD_RPATH ${ferry_runtime_dir})  # ahead of the compiler's own, if it is another
else()
  message(STATUS "Ferry: host only; set FERRY_GPU_ARCHS and use Clang for GPUs")
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    set(ferry_offload_flags -foffload=disable)
  endif()
endif()

if(FERRY_STANDIN)
  set(ferry_offload_flags -fopenmp-targets=x86_64-pc-linux-gnu)
elseif(FERRY_GPU_ARCHS)
  string(JOIN "," archs ${FERRY_GPU_ARCHS})
  set(ferry_offload_flags --offload-arch=${archs} ${ferry_portable_flags})
  if(archs MATCHES "sm_")
    list(APPEND ferry_offload_flags -Wno-unknown-cuda-version)
    string(JOIN " " ferry_offload_link_flags SHELL: ${ferry_portable_nvidia_link_flags})
    if(FERRY_CUDA_PATH)
      list(APPEND ferry_offload_flags --cuda-path=${FERRY_CUDA_PATH})
    endif()
  endif()
  if(archs MATCHES "gfx" AND FERRY_ROCM_DEVICE_LIBS)
    list(APPEND ferry_offload_flags --rocm-device-lib-path=${FERRY_ROCM_DEVICE_LIBS})
  elseif(archs MATCHES "gfx" AND FERRY_ROCM_PATH)
    list(APPEND ferry_offload_flags --rocm-path=${FERRY_ROCM_PATH})
  endif()
  if("gfx950" IN_LIST FERRY_GPU_ARCHS AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 20)
    # ROCm's compilers know it earlier than their number says.
    execute_process(COMMAND ${CMAKE_CXX_COMPILER} --target=amdgcn-amd-amdhsa -mcpu=gfx950 -nogpulib -E -x c /dev/null
                    RESULT_VARIABLE unknown OUTPUT_QUIET ERROR_QUIET)
    if(unknown)
      message(FATAL_ERROR "${CMAKE_CXX_COMPILER} does not know gfx950. Set CMAKE_CXX_COMPILER to ROCm 7's amdclang++")
    endif()
  endif()
  # ROCm 6's default offload linker is known to free twice in a library that is opened at run time.
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(--no-opaque-offload-linker FERRY_HAS_OPAQUE_LINKER)
  if(FERRY_HAS_OPAQUE_LINKER)
    list(APPEND ferry_offload_flags --no-opaque-offload-linker)
  endif()
  message(STATUS "Ferry: portable kernels for ${archs}")
endif()

if(FERRY_GPU_ARCHS MATCHES "sm_")
  find_program(FERRY_PTXAS ptxas HINTS ${FERRY_CUDA_PATH}/bin PATHS /usr/local/cuda/bin)
  if(NOT FERRY_PTXAS)
    message(FATAL_ERROR "NVIDIA architectures need CUDA's ptxas: set FERRY_CUDA_PATH to a CUDA 12 toolkit")
  endif()
  execute_process(COMMAND ${FERRY_PTXAS} --version OUTPUT_VARIABLE ptxas_version)
  if(ptxas_version MATCHES "release ([0-9]+)" AND CMAKE_MATCH_1 GREATER 12
     AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 21.1.2)
    set(ptxas ${FERRY_PTXAS})
    unset(FERRY_PTXAS CACHE)
    message(FATAL_ERROR "${ptxas} is from CUDA 13 or later, whose code this LLVM's libomptarget cannot load. "
                        "Set FERRY_CUDA_PATH to a CUDA 12 toolkit, or use LLVM 21.1.2 or later")
  endif()
  if(FERRY_GPU_ARCHS MATCHES "sm_[0-9][0-9][0-9]" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 21)
    message(FATAL_ERROR "This LLVM's libomptarget cannot load code for ${CMAKE_MATCH_0}. Use LLVM 21 or later")
  endif()
  cmake_path(GET FERRY_PTXAS PARENT_PATH ferry_ptxas_dir)
  # The device link takes its CUDA tools from PATH, whatever --cuda-path says. It also hands ptxas's flag to the
  # clang that it runs for AMD, which only the environment can tell not to warn of it.
  set(ferry_device_link_launcher ${CMAKE_COMMAND} -E env "CCC_OVERRIDE_OPTIONS=#^-Qunused-arguments"
                                 --modify PATH=path_list_prepend:${ferry_ptxas_dir} --)
endif()

# Linking is the last step of a long build, so a toolchain that cannot is found out now.
if(FERRY_GPU_ARCHS)
  set(trial ${PROJECT_BINARY_DIR}/CMakeFiles/offload_trial)
  separate_arguments(flags NATIVE_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_SHARED_LINKER_FLAGS}")
  set(command ${ferry_device_link_launcher} ${CMAKE_CXX_COMPILER} ${flags} ${ferry_openmp_flags} ${ferry_offload_flags}
              -O1 -fPIC -shared -L${ferry_runtime_dir} -L${llvm_libraries} ${trial}.cpp -o ${trial}.so)
  if(NOT command STREQUAL FERRY_OFFLOAD_LINKED)
    file(WRITE ${trial}.cpp "void trial(int* x) {\n#pragma omp target is_device_ptr(x)\n  *x = 1;\n}\n")
    execute_process(COMMAND ${command} RESULT_VARIABLE failed OUTPUT_VARIABLE said ERROR_VARIABLE said)
    if(failed)
      message(FATAL_ERROR "${CMAKE_CXX_COMPILER} cannot build a target region for ${archs}; see docs/toolchain.md for one "
                          "that can. It said:\n${said}")
    endif()
    set(FERRY_OFFLOAD_LINKED "${command}" CACHE INTERNAL "The command that last linked a target region")
  endif()
endif()

function(ferry_enable_openmp target)
  target_compile_options(${target} PRIVATE ${ferry_openmp_flags})
endfunction()

function(ferry_link_offload target)
  target_link_options(${target} PRIVATE ${ferry_openmp_flags} ${ferry_offload_flags} ${ferry_offload_link_flags})
  if(FERRY_OFFLOAD)
    target_link_directories(${target} PRIVATE ${ferry_runtime_dir} ${llvm_libraries})
  endif()
  get_target_property(type ${target} TYPE)
  if(FERRY_STANDIN AND FERRY_SANITIZE AND type STREQUAL "EXECUTABLE")
    # A program's archives are linked into its stand-in image too, where a sanitizer's cannot go.
    target_link_options(${target} PRIVATE -fno-sanitize=all ${resources}/lib/linux/libclang_rt.asan-x86_64.so
                                          LINKER:-rpath,${resources}/lib/linux)
  endif()
  if(ferry_device_link_launcher)
    set_property(TARGET ${target} PROPERTY CXX_LINKER_LAUNCHER ${ferry_device_link_launcher})
  endif()
endfunction()

function(ferry_enable_offload target)
  target_compile_options(${target} PRIVATE ${ferry_openmp_flags} ${ferry_offload_flags})
  if(FERRY_OFFLOAD)
    target_compile_options(${target} PRIVATE ${ferry_portable_compile_flags})
  endif()
  ferry_link_offload(${target})
endfunction()

# Linking device code takes minutes. For several libraries it is done once, into a relocatable object, which LLVM 19.1
# makes with the help of its objcopy. With any other version, such as ROCm 6.4's 19.0, it is done for each.
function(ferry_link_kernels library)
  # -r does not bring it in by itself.
  find_library(device_runtime omptarget.devicertl HINTS ${ferry_runtime_dir} ${llvm_libraries} NO_DEFAULT_PATH NO_CACHE)
  if(NOT FERRY_GPU_ARCHS OR NOT (FERRY_TUNED_ARCHS OR FERRY_VULKAN) OR NOT CMAKE_CXX_COMPILER_VERSION MATCHES "^19\\.1"
     OR NOT EXISTS ${device_runtime} OR NOT EXISTS ${llvm_libraries}/../bin/llvm-objcopy)
    target_link_libraries(${library} PRIVATE ferry_kernels)
    ferry_link_offload(${library})
    return()
  endif()
  set(object ${PROJECT_BINARY_DIR}/ferry_kernels.o)
  if(NOT TARGET ferry_linked_kernels)
    string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
    separate_arguments(flags NATIVE_COMMAND "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${type}}")
    if(FERRY_GPU_ARCHS MATCHES "sm_")
      list(APPEND flags ${ferry_portable_nvidia_link_flags})
    endif()
    add_custom_command(
      OUTPUT ${object}
      COMMAND ${ferry_device_link_launcher} ${CMAKE_CXX_COMPILER} ${flags} -fPIC ${ferry_openmp_flags}
              ${ferry_offload_flags} -r $<TARGET_OBJECTS:ferry_kernels> ${device_runtime} -o ${object}
      DEPENDS ferry_kernels $<TARGET_OBJECTS:ferry_kernels>
      COMMENT "Linking the device code of the portable kernels"
      COMMAND_EXPAND_LISTS VERBATIM)
    add_custom_target(ferry_linked_kernels DEPENDS ${object})
  endif()
  add_dependencies(${library} ferry_linked_kernels)
  target_sources(${library} PRIVATE ${object})
  target_link_options(${library} PRIVATE ${ferry_openmp_flags})
  target_link_directories(${library} PRIVATE ${ferry_runtime_dir} ${llvm_libraries})
  target_link_libraries(${library} PRIVATE ${OpenMP_CXX_LIBRARIES} ${FERRY_LIBOMPTARGET})  # in Clang's own order
endfunction()
