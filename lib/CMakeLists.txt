target_sources(ferry_support PRIVATE
  checkpoint/config.cpp checkpoint/generation_config.cpp checkpoint/json.cpp checkpoint/npy.cpp
  checkpoint/quantization.cpp checkpoint/routing_counts.cpp checkpoint/safetensors.cpp
  checkpoint/stored.cpp checkpoint/widths.cpp model/placement.cpp)
target_sources(ferry_objects PRIVATE
  model/decoder.cpp model/forward.cpp model/generate.cpp model/inventory.cpp model/loader.cpp model/loading.cpp
  model/pass.cpp model/penalties.cpp model/probe.cpp model/resident.cpp model/speculation.cpp model/spread.cpp
  model/stepper.cpp model/synthetic.cpp model/weights.cpp quantize/calibration.cpp
  c/arguments.cpp c/context.cpp c/decoder.cpp c/operators.cpp c/status.cpp)
