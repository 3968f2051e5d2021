target_sources(ferry_objects PRIVATE
  attention/attend.cpp attention/attention.cpp attention/cache.cpp attention/multi_head.cpp elementwise/elementwise.cpp
  formats/formats.cpp formats/matrix.cpp fused/dense.cpp gemm/gemm.cpp gemm/host.cpp indexer/indexer.cpp
  linear/linear.cpp moe/moe.cpp norm/norm.cpp reduce/reduce.cpp resident/plan.cpp resident/program.cpp rope/rope.cpp
  sampling/sampling.cpp)
target_sources(ferry_objects PRIVATE first_use/attention_cases.cpp first_use/product_cases.cpp
                                     first_use/route_cases.cpp first_use/step_cases.cpp first_use/trial.cpp)

target_sources(ferry_kernels PRIVATE
  attention/cache_omp.cpp attention/merge_omp.cpp attention/mla_omp.cpp attention/rows_omp.cpp
  elementwise/elementwise_omp.cpp formats/formats_omp.cpp formats/random_omp.cpp
  indexer/scores_omp.cpp indexer/select_omp.cpp indexer/sieve_omp.cpp indexer/top_k_omp.cpp
  linear/matvec_omp.cpp linear/product_omp.cpp
  linear/schedule_omp.cpp moe/experts_omp.cpp moe/route_omp.cpp norm/norm_omp.cpp rope/rope_omp.cpp
  sampling/sampling_omp.cpp
  attention/multi_head_omp.cpp elementwise/activate_omp.cpp gemm/gemm_omp.cpp norm/f64_omp.cpp reduce/reduce_omp.cpp)

# The host's vector kernels, which tests run with each instruction set. Each set needs a translation unit of its own.
set(instruction_sets linear/host/avx2.cpp linear/host/avx512.cpp linear/host/neon.cpp)
target_sources(ferry_support PRIVATE ${instruction_sets} linear/host/instruction_sets.cpp linear/host/product.cpp)
set_source_files_properties(${instruction_sets} TARGET_DIRECTORY ferry_support
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS $<$<BOOL:${FERRY_GLUE_FLAGS}>:-O3>)

# Its names clash with those of matvec_omp.cpp.
set_source_files_properties(linear/product_omp.cpp TARGET_DIRECTORY ferry_kernels
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
