# What reads files and settings is linked into the programs too.
file(GLOB_RECURSE readers CONFIGURE_DEPENDS checkpoint/*.cpp model/families/*.cpp)
target_sources(ferry_support PRIVATE ${readers} model/config.cpp model/generation_config.cpp model/gguf_config.cpp
                                     model/load/placement.cpp model/load/widths.cpp)

file(GLOB parts CONFIGURE_DEPENDS c/*.cpp model/blocks/*.cpp model/ranks/*.cpp model/step/*.cpp network/*.cpp
                                  network/*/*.cpp)
target_sources(ferry_objects PRIVATE ${parts}
  model/decoder.cpp model/fork.cpp model/generate.cpp model/layer.cpp model/log_probabilities.cpp model/model.cpp
  model/pages.cpp model/penalties.cpp model/probe.cpp model/serve.cpp model/speculation.cpp model/spread.cpp
  model/load/allocator.cpp model/load/arena.cpp model/load/inventory.cpp model/load/loader.cpp model/load/loading.cpp model/load/module.cpp
  model/load/synthetic.cpp quantize/calibration.cpp)
if(FERRY_PROTOZERO_INCLUDE)
  target_include_directories(ferry_objects SYSTEM PRIVATE ${FERRY_PROTOZERO_INCLUDE})
endif()
