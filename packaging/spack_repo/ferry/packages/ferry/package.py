"""Ferry for Spack 1. It builds the main branch of the checkout that holds this file."""

from pathlib import Path

from spack.package import conflicts, depends_on, license, requires, resource, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage
from spack_repo.builtin.build_systems.cuda import CudaPackage
from spack_repo.builtin.build_systems.rocm import ROCmPackage


class Ferry(CMakePackage, CudaPackage, ROCmPackage):  # type: ignore[misc]
    """Inference operators for HPC codes, in OpenMP offload, with tuned kernels for AMD and NVIDIA GPUs."""

    git = Path(__file__).resolve().parents[5].as_uri()

    license("Apache-2.0 WITH LLVM-exception")
    version("main", branch="main")

    variant("mpi", default=False, description="Build ferry::mpi")
    variant(
        "tools", default=True, description="Build ferry-run, ferry-onnx, ferry-doctor, ferry-bench and ferry-quantize"
    )

    depends_on("cxx", type="build")
    depends_on("cmake@3.25:", type="build")
    depends_on("fmt@9:")
    depends_on("nlohmann-json@3.10:")
    depends_on("cli11@2.1:", when="+tools")
    depends_on("benchmark@1.7:", when="+tools")
    depends_on("mpi", when="+mpi")
    depends_on("cuda@12", when="+cuda")

    conflicts("cuda_arch=none", when="+cuda", msg="name the GPUs, as in cuda_arch=90")
    requires("%cxx=llvm@19:", when="+cuda", msg="offload needs Clang with libomptarget")
    requires(
        "%cxx=llvm@20:",
        "%cxx=llvm-amdgpu@7.1:",
        when="+rocm",
        policy="any_of",
        msg="llvm@19 finds no MI300 or Radeon on ROCm 6.4, and llvm-amdgpu has no libomptarget before 7.1",
    )

    resource(name="protozero", git="https://github.com/mapbox/protozero.git", tag="v1.7.1", placement="protozero")

    def cmake_args(self) -> list[str]:
        architectures = []
        arguments = [
            self.define_from_variant("FERRY_MPI", "mpi"),
            self.define_from_variant("FERRY_BUILD_TOOLS", "tools"),
            self.define("FERRY_PROTOZERO_INCLUDE", f"{self.stage.source_path}/protozero/include"),
        ]
        if self.spec.satisfies("+cuda"):
            architectures += [f"sm_{number.rstrip('a')}" for number in self.spec.variants["cuda_arch"].value]
            arguments += [
                self.define(name, self.spec["cuda"].prefix) for name in ("FERRY_CUDA_PATH", "CUDAToolkit_ROOT")
            ]
        if self.spec.satisfies("+rocm"):
            architectures += [target.split(":")[0] for target in self.spec.variants["amdgpu_target"].value]
            arguments.append(self.define("FERRY_ROCM_PATH", self.spec["hip"].prefix))
        return [*arguments, self.define("FERRY_GPU_ARCHS", sorted(set(architectures)))]
