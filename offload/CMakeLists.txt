target_sources(ferry_files PRIVATE files/file.cpp files/output_file.cpp text.cpp)
target_sources(ferry_support PRIVATE driver/blas.cpp driver/host_memory.cpp isa.cpp)
target_sources(ferry_objects PRIVATE call.cpp context.cpp device.cpp driver/amd.cpp driver/hip_runtime.cpp host.cpp
                                     driver/nvidia.cpp first_use.cpp gpu.cpp memory.cpp omp/regions.cpp overlap.cpp
                                     processors.cpp queueing.cpp ranges.cpp target_runtime.cpp view.cpp)
target_sources(ferry_kernels PRIVATE omp/probe_omp.cpp)
if(FERRY_OFFLOAD)
  target_sources(ferry_objects PRIVATE omp/registration.cpp)
  target_link_options(ferry_objects INTERFACE
                      LINKER:--wrap=__tgt_register_lib,--wrap=__tgt_unregister_lib,--wrap=__tgt_target_kernel)
endif()

# NVTX is headers alone, which come with the CUDA toolkit.
if(FERRY_GPU_ARCHS MATCHES "sm_")
  find_path(FERRY_NVTX_INCLUDE nvtx3/nvToolsExt.h HINTS ${toolkit} ${CUDAToolkit_ROOT} ${FERRY_CUDA_PATH} /usr/local/cuda
            PATH_SUFFIXES include)
  if(FERRY_NVTX_INCLUDE)
    set_source_files_properties(ranges.cpp TARGET_DIRECTORY ferry_objects
                                PROPERTIES COMPILE_OPTIONS -idirafter${FERRY_NVTX_INCLUDE})
  endif()
endif()
