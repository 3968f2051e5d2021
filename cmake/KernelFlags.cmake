# Every compiler flag that shapes a GPU kernel, with its reason. scripts/audit_amd.sh shows what they do on AMD.

# Portable kernels.
set(ferry_portable_flags
    # Lets the device runtime be inlined into each kernel.
    -foffload-lto
    # Keeps locals in registers, where OpenMP would move any whose address is taken to where other threads can reach it.
    -fopenmp-cuda-mode
    # These strip the device runtime's state from each kernel.
    -fopenmp-assume-no-thread-state -fopenmp-assume-no-nested-parallelism)
# For compiling alone. Run before inlining, LLVM 19's OpenMP pass can lose a store that a lambda makes through a reference.
# The link still runs that pass.
set(ferry_portable_compile_flags -mllvm=-openmp-opt-disable)
# Two teams then fit an NVIDIA multiprocessor, and one can run while the other waits for memory.
set(ferry_portable_nvidia_link_flags -Xcuda-ptxas -maxrregcount=128)
# LLVM 22 leaves a word of its runtime's state in team memory, which is only written. Flash attention needs all 48 KiB.
if(CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 22)
  list(APPEND ferry_portable_nvidia_link_flags -Xoffload-linker-nvptx64-nvidia-cuda "--lto-newpm-passes=lto<O3>,globalopt")
endif()

# Tuned kernels. No fast-math flag belongs here: masking relies on infinities, and the contracts on NaNs.
set(ferry_tuned_nvidia_flags
    -O3
    # Kernels call the constexpr functions that they share with the host.
    --expt-relaxed-constexpr)
set(ferry_tuned_amd_flags -O3)

# Each target's own flags, the name of the folders in ops/ that are for its kind alone, and any file in offload/arch/ that it shares.
# With its PTX, by which a later GPU can run it.
set(ferry_target_flags_sm_80 -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_80,code=compute_80)
# Hopper's own instructions need the "a" target.
set(ferry_target_flags_sm_90 -gencode=arch=compute_90a,code=sm_90a)
set(ferry_target_folder_sm_90 hopper)
# Blackwell has no wgmma.
foreach(number 100 120)
  set(ferry_target_flags_sm_${number} -gencode=arch=compute_${number},code=sm_${number})
  set(ferry_target_primitives_sm_${number} sm_90)
endforeach()
# Named without :xnack or :sramecc, which gives code that loads under either setting.
foreach(arch gfx90a gfx942 gfx950)
  set(ferry_target_flags_${arch} --offload-arch=${arch})
  set(ferry_target_folder_${arch} cdna)
endforeach()
foreach(arch gfx1030 gfx1031 gfx1100 gfx1151 gfx1201)
  set(ferry_target_flags_${arch} --offload-arch=${arch})
  set(ferry_target_primitives_${arch} rdna)
  set(ferry_target_folder_${arch} rdna)
endforeach()

# Clang 22 dropped this macro, which the headers of HIP before ROCm 7 still read, for functions that Ferry does not call.
# They refuse 64 on a Radeon, and 32 nowhere.
set(ferry_tuned_new_clang_flags -D__AMDGCN_WAVEFRONT_SIZE=32)

# Flags for one source go in ferry_tuned_<vendor>_flags_<stem>, such as this. Give an LLVM option as -mllvm=-name,
# and keep it only if the audit shows a gain with one of clang 19 and clang 22, and no loss with the other.
# Pairing the sums' arithmetic makes clang 22 copy them. That spills, as does what it hoists for the epilogue.
set(ferry_tuned_amd_flags_main_loop -fno-slp-vectorize -mllvm=-disable-machine-licm)
# What LLVM hoists out of its loop would spill on RDNA.
set(ferry_tuned_amd_flags_heads_narrow -mllvm=-disable-machine-licm)
# Here it hoists the constants of all types, which spill on CDNA.
set(ferry_tuned_amd_flags_gguf -mllvm=-disable-machine-licm)
# The resident kernel loops over many bodies. It would call some, and spill what LLVM hoists out of them.
set(ferry_tuned_amd_flags_resident -mllvm=-amdgpu-inline-max-bb=100000 -mllvm=-disable-machine-licm)
