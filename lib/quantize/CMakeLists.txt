# What only ferry-quantize links. As one unit it reads the JSON library once.
add_library(ferry_quantizer OBJECT calibrator.cpp converter.cpp destination.cpp earlier.cpp job.cpp plan.cpp quark.cpp
                                   report.cpp shard_file.cpp side_files.cpp)
target_link_libraries(ferry_quantizer PUBLIC ferry_support PRIVATE nlohmann_json::nlohmann_json)
set_target_properties(ferry_quantizer PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
ferry_enable_openmp(ferry_quantizer)

# Optimising the rest would take longer than running it.
target_compile_options(ferry_quantizer PRIVATE $<$<CONFIG:Release>:-O0>)
set_source_files_properties(converter.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
                                                     COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
