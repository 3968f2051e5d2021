# A portable kernel's file ends in _omp.cpp, and is compiled for the devices too.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
file(GLOB kernels CONFIGURE_DEPENDS */*_omp.cpp)
list(REMOVE_ITEM sources ${kernels})
list(FILTER sources EXCLUDE REGEX "/ops/(host/[^/]*|linear/host.cpp|common/shapes.cpp)$")
target_sources(ferry_objects PRIVATE ${sources})
target_sources(ferry_kernels PRIVATE ${kernels})

# The host's vector loops, which tests also call. Each instruction set needs a translation unit of its own.
set(instruction_sets host/avx2.cpp host/avx512.cpp host/int8.cpp host/neon.cpp)
target_sources(ferry_support PRIVATE ${instruction_sets} host/instruction_sets.cpp linear/host.cpp common/shapes.cpp)
set_source_files_properties(${instruction_sets} TARGET_DIRECTORY ferry_support
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS $<$<BOOL:${FERRY_GLUE_FLAGS}>:-O3>)

# Its names clash with those of matvec_omp.cpp.
set_source_files_properties(linear/product_omp.cpp TARGET_DIRECTORY ferry_kernels
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
