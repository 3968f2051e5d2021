# The emulator's test programs: ferry-emulated-ARCH for the tuned kernels, ferry-emulated-waveWIDTH for the portable
# ones, and ferry-planted-FAULT for each fault that the tests must catch.

add_library(ferry_emulator OBJECT EXCLUDE_FROM_ALL
  core/allocations.cpp core/fiber.cpp core/memory.cpp core/openmp.cpp core/ordering.cpp core/report.cpp
  core/scheduler.cpp models/lanes.cpp models/matrix.cpp models/numbers.cpp)
set_target_properties(ferry_emulator PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(ferry_emulator PRIVATE -O2 -g0 -fopenmp-simd)
target_link_libraries(ferry_emulator PUBLIC ferry_internal)

add_library(ferry_emulator_cases OBJECT EXCLUDE_FROM_ALL apu_test.cpp models_test.cpp reports_test.cpp)
set_target_properties(ferry_emulator_cases PROPERTIES UNITY_BUILD ON)
target_compile_options(ferry_emulator_cases PRIVATE -O0)
target_link_libraries(ferry_emulator_cases PUBLIC ferry_test_support)

# It takes the call-outs that GCC makes for a sanitizer, and so cannot run under one.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "GNU" OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 12 OR FERRY_SANITIZE
   OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|aarch64")
  message(STATUS "Ferry: no emulator, which needs g++ 12 or later on x86-64 or AArch64, and no sanitizer")
  return()
endif()

# Parsing the standard headers is most of a kernel's compile time. GCC takes their precompiled form only under the same
# macros, so each architecture has its own.
set(standard_headers <algorithm> <array> <bit> <cmath> <functional> <memory> <optional> <stdexcept> <string> <vector>)
set(CMAKE_CXX_COMPILE_OPTIONS_INVALID_PCH "")

# Kernels in which every load and store calls core/memory.cpp.
function(ferry_add_emulated_kernels target definitions)
  add_library(${target} OBJECT ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  set_target_properties(${target} PROPERTIES UNITY_BUILD OFF)
  target_include_directories(${target} BEFORE PRIVATE include)
  target_link_libraries(${target} PRIVATE ferry_internal)
  target_compile_definitions(${target} PRIVATE ${definitions})
  target_compile_options(${target} PRIVATE -Og -g1 -fsanitize=thread,alignment --param=tsan-instrument-func-entry-exit=0
                                           -fno-strict-aliasing -Wno-unknown-pragmas -Wno-attributes)
  ferry_enable_offload(${target})
  if(target MATCHES "planted")
    target_precompile_headers(${target} REUSE_FROM ferry_${arch})
  else()
    target_precompile_headers(${target} PRIVATE ${standard_headers})
  endif()
endfunction()

# ferry_substitute(target file from to...): the target's own copy of a file, with some text replaced.
function(ferry_substitute target file)
  # Each has a folder to itself, so that a copy left by an earlier build is never included.
  string(MAKE_C_IDENTIFIER ${target}_${file} folder)
  target_include_directories(${target} BEFORE PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${folder})
  set(copy ${CMAKE_CURRENT_BINARY_DIR}/${folder}/${file})
  add_custom_command(OUTPUT ${copy} DEPENDS substitute.sh ${PROJECT_SOURCE_DIR}/${file} VERBATIM
                     COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/substitute.sh ${PROJECT_SOURCE_DIR}/${file} ${copy} ${ARGN})
  set_source_files_properties(${copy} PROPERTIES LANGUAGE CXX)
  target_sources(${target} PRIVATE ${copy})
  if(file MATCHES "hpp$")
    set_source_files_properties(${copy} PROPERTIES HEADER_FILE_ONLY ON)
  endif()
endfunction()

function(ferry_add_emulated_program target)
  # The core comes first, so that it never gets a kernel's checked copy of an inline function and checks itself.
  add_executable(${target} $<TARGET_OBJECTS:ferry_emulator> $<TARGET_OBJECTS:ferry_objects>
                           $<TARGET_OBJECTS:ferry_no_vulkan>)
  target_link_libraries(${target} PRIVATE ${ARGN} ferry_emulator ferry_support ferry_test_cases)
  target_link_options(${target} PRIVATE LINKER:--wrap=posix_memalign,--wrap=free
                                        $<TARGET_PROPERTY:ferry_objects,INTERFACE_LINK_OPTIONS>)
  ferry_link_offload(${target})
endfunction()

# Tuned kernels. Hopper's wgmma and bulk copies have no model, so sm_90 runs the loops that the A100 does.
set(tile_kernels ${PROJECT_SOURCE_DIR}/tests/offload/tile_kernels.hip)
set(archs gfx942 gfx950 gfx1151 sm_90)
if(FERRY_TEST_ALL_TARGETS)
  list(APPEND archs gfx90a gfx1030 gfx1201 sm_80 sm_120)
endif()
foreach(arch IN LISTS archs)
  string(REPLACE hopper "" folder "${ferry_target_folder_${arch}}")
  ferry_tuned_sources(${arch} "${folder}")
  list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/)
  if(arch MATCHES "^sm_")
    set(${arch}_macros ${macros} __CUDACC__)
  else()
    set(${arch}_macros ${macros} __HIP__ __${arch}__)
  endif()
  ferry_add_emulated_kernels(ferry_${arch} "${${arch}_macros}" ${sources} ${tile_kernels} faulty_kernels.hip
                             core/target.cpp)
  if(arch STREQUAL "sm_90")
    ferry_substitute(ferry_${arch} offload/target.hpp ".warpgroups = true" ".warpgroups = false")
  endif()
  ferry_add_emulated_program(ferry-emulated-${arch} ferry_${arch} ferry_kernels ferry_tile_cases ferry_emulator_cases)
  ferry_add_test(emulated_${arch} host ferry-emulated-${arch}
                 [emulator],[tile],[moe]~[large],[attention]~[large],[linear]~[large]~[portable]~[host],[tuned_heads])
  ferry_add_test(emulated_indexer_${arch} host ferry-emulated-${arch} [indexer],[top_k]~[long],[cache]~[large],[pooled],[streams])
  ferry_add_test(emulated_step_${arch} host ferry-emulated-${arch}
                 [step]~[long],[fused_step],[norm]~[long],[elementwise],[sampling])
endforeach()
ferry_add_test(emulated_decoder host ferry-emulated-sm_90 [decoder][tuned])
ferry_add_test(emulated_ranks_gfx942 host ferry-emulated-gfx942 [exchange]~[long])
ferry_add_test(emulated_ranks_sm_90 host ferry-emulated-sm_90 [exchange]~[long])
ferry_add_test(wmma_model host ferry-emulated-sm_90 [wmma])
ferry_add_test(apu_loading host ferry-emulated-gfx1151 [apu])
ferry_add_test(mfma_models host ferry-emulated-gfx942 [mfma])

# Portable kernels.
file(GLOB_RECURSE portable CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/ops/*_omp.cpp)
function(ferry_add_portable_kernels target macros)
  ferry_add_emulated_kernels(${target} "${macros}" ${ARGN})
  ferry_substitute(${target} offload/omp/wave.hpp
                   "<cstdint>" "<portable.hpp>"
                   "/*source*/) { return value" "source) { return emulator::exchange(value, source)"
                   "{ return condition" "{ return emulator::ballot(condition)")
  ferry_substitute(${target} offload/omp/vector.hpp "GCC unroll 16" "GCC unroll 1"  # for compile time
                   "GCC unroll 64" "GCC unroll 1")
  ferry_substitute(${target} offload/omp/team.hpp
                   "__builtin_trap()" "return *static_cast<Memory*>(emulator::shared_memory())"
                   "Kernel::kThreads}" "(emulator::ask_team_memory(sizeof(typename Kernel::Memory)), Kernel::kThreads)}")
endfunction()

add_library(ferry_team_cases OBJECT tiles_test.cpp)
target_compile_options(ferry_team_cases PRIVATE -O0)
target_link_libraries(ferry_team_cases PRIVATE ferry_test_support)

# The two widths have NVIDIA's and CDNA's matrix instructions.
set(wave32_macros __NVPTX__ __CUDA_ARCH__=900)
set(wave64_macros __AMDGPU__ __GFX9__)
foreach(wave wave32 wave64)
  ferry_add_portable_kernels(ferry_${wave} "${${wave}_macros}" ${portable} core/target.cpp
                             ${PROJECT_SOURCE_DIR}/offload/omp/probe_omp.cpp)
  ferry_add_emulated_program(ferry-emulated-${wave} ferry_${wave} ferry_team_cases)
  ferry_add_test(emulated_${wave} host ferry-emulated-${wave}
                 ~[host]~[tuned]~[long]~[decoder]~[context]~[config]~[files]~[stream])
endforeach()

# The kernels of teams again, with RDNA's instructions and with none.
set(team_kernels "(tiles|patches|fragments|bundles|flash|latent|panels)")
list(FILTER portable INCLUDE REGEX "/${team_kernels}_omp.cpp$")
set(rdna4_macros __AMDGPU__ __gfx1201__)
set(rdna3_macros __AMDGPU__ __GFX11__)
set(rdna2_macros __AMDGPU__)
foreach(layout rdna4 rdna3 rdna2)
  ferry_add_portable_kernels(ferry_${layout} "${${layout}_macros}" ${portable} core/target.cpp)
  ferry_add_emulated_program(ferry-emulated-${layout} ferry_${layout} ferry_team_cases)
  target_sources(ferry-emulated-${layout} PRIVATE "$<FILTER:$<TARGET_OBJECTS:ferry_wave32>,EXCLUDE,/(${team_kernels}_omp|target).cpp>")
  ferry_add_test(emulated_${layout} host ferry-emulated-${layout} [teams])
endforeach()

# A fault, planted by replacing the first `from` in `file`. With `kernel` compiled so for `arch`, the cases of
# `selection` must fail and say `symptom`.
function(ferry_plant arch fault file from to kernel selection symptom)
  set(kernels ferry_planted_${fault})
  if(file STREQUAL kernel)
    ferry_add_emulated_kernels(${kernels} "${${arch}_macros}")
  else()
    ferry_add_emulated_kernels(${kernels} "${${arch}_macros}" ${PROJECT_SOURCE_DIR}/${kernel})
  endif()
  ferry_substitute(${kernels} ${file} "${from}" "${to}")
  ferry_add_emulated_program(ferry-planted-${fault} ${kernels} ferry_kernels ferry_tile_cases)
  cmake_path(GET kernel FILENAME replaced)
  target_sources(ferry-planted-${fault} PRIVATE $<FILTER:$<TARGET_OBJECTS:ferry_${arch}>,EXCLUDE,/${replaced}>)
  ferry_add_test(planted_${fault} host ferry-planted-${fault} --abort ${selection})
  set_tests_properties(planted_${fault}.host PROPERTIES PASS_REGULAR_EXPRESSION "FAILED:.*${symptom}")
endfunction()

ferry_plant(gfx942 lane_layout offload/arch/mma.hpp "return 4 * int(lane / 16) + i" "return 4 * i + int(lane / 16)"
            ops/attention/cdna/main_loop.hip [attention] "worst_ratio")
ferry_plant(gfx942 ocp_as_fnuz offload/arch/gfx942.hpp "kOcpFactor = 2" "kOcpFactor = 1"
            tests/offload/tile_kernels.hip [tile] "fp8_product")
ferry_plant(gfx942 missing_barrier ops/attention/cdna/main_loop.hip "  barrier()" "  void()"
            ops/attention/cdna/main_loop.hip [attention] "(no barrier between|unwritten shared memory)")
ferry_plant(gfx942 wave_of_32 offload/arch/tile.hpp "step = kWaveWidth / 2" "step = 16"
            tests/offload/tile_kernels.hip [tile] "wave_sum")
ferry_plant(gfx942 dropped_release offload/arch/amd.hpp "amdgcn::fence_release_agent()" "void()"
            tests/offload/tile_kernels.hip [tile] "no[ \n]+release[ \n]+and[ \n]+acquire")
ferry_plant(gfx1151 unequal_halves offload/arch/rdna.hpp "upper ? own.word[w] : other.word[w]" "other.word[w]"
            tests/offload/tile_kernels.hip [tile] "halves[ \n]+of[ \n]+a[ \n]+WMMA")

# Faults of the exchange between ranks. The resident kernel is slow to compile, so one has them all, behind switches.
set(arch gfx942)
ferry_add_emulated_kernels(ferry_planted_exchange "${gfx942_macros}" ${PROJECT_SOURCE_DIR}/ops/resident/tuned/resident.hip)
ferry_substitute(ferry_planted_exchange ops/resident/tuned/mirrors.hpp
  "count % 2 *" "!emulator::is_planted(\"one_mailbox\") * (count % 2) *"
  "tag = count |" "tag = (emulator::is_planted(\"reused_tag\") ? number : count) |"
  "store_tagged(peers.parts[r] + at,"
  "emulator::is_planted(\"device_scope\") ? flag_store((Word*)(peers.parts[r] + at), 0) : store_tagged(peers.parts[r] + at,"
  "r < again.ranks" "r < again.ranks - emulator::is_planted(\"missing_rank\")")
ferry_add_emulated_program(ferry-planted-exchange ferry_planted_exchange ferry_kernels ferry_tile_cases)
target_sources(ferry-planted-exchange PRIVATE $<FILTER:$<TARGET_OBJECTS:ferry_gfx942>,EXCLUDE,/resident.hip>)
function(ferry_plant_in_exchange fault symptom)
  ferry_add_test(planted_${fault} host ferry-planted-exchange --abort "ranks hold the same bits*")
  set_property(TEST planted_${fault}.host APPEND PROPERTY ENVIRONMENT FERRY_EMULATOR_FAULT=${fault})
  set_tests_properties(planted_${fault}.host PROPERTIES PASS_REGULAR_EXPRESSION "FAILED:.*${symptom}")
endfunction()
ferry_plant_in_exchange(one_mailbox "deadlock")
ferry_plant_in_exchange(reused_tag "trial[ \n]+sum")
ferry_plant_in_exchange(device_scope "narrow[ \n]+scope")
ferry_plant_in_exchange(missing_rank "trial[ \n]+sum")

add_library(ferry_first_use_cases OBJECT first_use_test.cpp)
target_compile_options(ferry_first_use_cases PRIVATE -O0)
target_link_libraries(ferry_first_use_cases PRIVATE ferry_test_support)
list(FILTER archs INCLUDE REGEX gfx)
foreach(arch IN LISTS archs)
  target_link_libraries(ferry-emulated-${arch} PRIVATE ferry_first_use_cases)
  ferry_add_test(first_use_${arch} host ferry-emulated-${arch} [first_use])
endforeach()
