# A portable kernel's file ends in _omp.cpp, and is compiled for the devices too.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
file(GLOB kernels CONFIGURE_DEPENDS */*_omp.cpp)
list(REMOVE_ITEM sources ${kernels})
target_sources(ferry_objects PRIVATE ${sources})
target_sources(ferry_kernels PRIVATE ${kernels})

# The host's vector kernels, which tests run with each instruction set. Each set needs a translation unit of its own.
set(instruction_sets linear/host/avx2.cpp linear/host/avx512.cpp linear/host/neon.cpp)
target_sources(ferry_support PRIVATE ${instruction_sets} linear/host/instruction_sets.cpp linear/host/product.cpp)
set_source_files_properties(${instruction_sets} TARGET_DIRECTORY ferry_support
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS $<$<BOOL:${FERRY_GLUE_FLAGS}>:-O3>)

# Its names clash with those of matvec_omp.cpp.
set_source_files_properties(linear/product_omp.cpp TARGET_DIRECTORY ferry_kernels
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
