"""The kernels of the simulated training job, named and loaded as their real kinds are."""

from enum import Enum, auto
from typing import NamedTuple

from cuda_driver import DEFAULT_STREAM, Driver, Handle


class Loading(Enum):
    """Which call hands out the handle that is launched."""

    MODULE = auto()  # cuModuleGetFunction
    LIBRARY_KERNEL = auto()  # cuLibraryGetKernel
    LIBRARY_FUNCTION = auto()  # cuKernelGetFunction


class Kernel(NamedTuple):
    name: str
    blocks: int
    loading: Loading = Loading.LIBRARY_FUNCTION
    entry: str = "cuLaunchKernel"


ADD = Kernel(
    "_ZN2at6native29vectorized_elementwise_kernel"
    "ILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_",
    200,
)
FILL = Kernel(
    "_ZN2at6native29vectorized_elementwise_kernel"
    "ILi4ENS0_11FillFunctorIfEESt5arrayIPcLm1EEEEviT0_T1_",
    100,
)
EMBEDDING = Kernel("_ZN2at6native24vectorized_gather_kernelILi16ElEEvPcS2_PT0_illllb", 400)
LAYER_NORM = Kernel("_ZN2at6native28vectorized_layer_norm_kernelIffEEviT0_PKT_PS3_", 400)
LAYER_NORM_GRAD = Kernel("_ZN2at6native28layer_norm_grad_input_kernelIffEEvPKT_PKT0_PS2_i", 600)
SOFTMAX = Kernel("_ZN2at6native19cunn_SoftMaxForwardILi4EfffEEvPT2_PKT0_i", 1000)
ADAM = Kernel("_ZN2at6native25multi_tensor_apply_kernelINS0_20FusedAdamMathFunctorIfEEEEvT_", 800)
ATTENTION = Kernel("_ZN5flash16flash_fwd_kernelILi64ELb1EEEvNS_16Flash_fwd_paramsE", 3000)
ATTENTION_GRAD = Kernel("_ZN5flash16flash_bwd_kernelILi64ELb1EEEvNS_16Flash_bwd_paramsE", 7000)
GEMM = Kernel("ampere_sgemm_128x64_tn", 3000, Loading.LIBRARY_KERNEL)
GEMM_INPUT_GRAD = Kernel("ampere_sgemm_128x64_nn", 3000, Loading.LIBRARY_KERNEL)
GEMM_WEIGHT_GRAD = Kernel("ampere_sgemm_128x128_nt", 3000, Loading.LIBRARY_KERNEL)
GELU = Kernel("triton_poi_fused_gelu_0", 300, Loading.MODULE)
GELU_GRAD = Kernel("triton_poi_fused_gelu_backward_1", 300, Loading.MODULE)
ALL_REDUCE = Kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 9000, entry="cuLaunchKernelEx")


class Device:
    """Launches kernels, and loads each at its first launch, as CUDA's lazy loading does."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self.stream = DEFAULT_STREAM
        self._handles: dict[Kernel, Handle] = {}

    def launch(self, kernel: Kernel) -> None:
        if kernel not in self._handles:
            self._handles[kernel] = self._load(kernel)
        self.driver.launch(self._handles[kernel], kernel.blocks, kernel.entry, self.stream)

    def _load(self, kernel: Kernel) -> Handle:
        driver, name = self.driver, kernel.name
        if kernel.loading is Loading.MODULE:
            return driver.module_function(driver.load_module([name]), name)
        handle = driver.library_kernel(driver.load_library([name]), name)
        if kernel.loading is Loading.LIBRARY_KERNEL:
            return handle
        return driver.kernel_function(handle)
