"""The `cupy` backend: `cupy.matmul` and `cupy.einsum`.

Its times are those that a CuPy user would see, including CuPy's copies and temporaries.
"""

from collections.abc import Callable, Sequence
from ctypes import CDLL
from functools import partial

from farm.backends import _amd as amd
from farm.backends import _gpu_calls as gpu_calls
from farm.backends import _nvidia as nvidia
from farm.backends._views import contraction_views
from farm.model.backend import PLACEMENT_AXES, STRIDE_AXES, Backend, Call, Library
from farm.model.case import Case
from farm.model.errors import DeviceFault, LibraryError, Unsupported
from farm.model.kinds import CONTRACTION, GEMM, kind_names, kind_of
from farm.model.loaded import loaded_files
from farm.model.matrix import Operands
from farm.model.number_formats import FORMATS
from farm.model.platforms import DeviceKind

__all__ = ["DEVICE", "Cupy", "load"]

DEVICE: DeviceKind = "gpu"


def load(stream: int, libraries: Sequence[CDLL]) -> "Cupy":
    """Load CuPy. It launches on its current stream, which is already `stream`."""
    import cupy

    (amd if cupy.cuda.runtime.is_hip else nvidia).check_libraries(libraries)
    return Cupy()


class Cupy(Backend):
    """CuPy's high-level products, which have no alpha or beta."""

    axes = PLACEMENT_AXES | STRIDE_AXES | {"batch"}
    kinds = kind_names(GEMM, CONTRACTION)
    # CuPy refuses to call cuBLAS while a stream is being captured.
    capturable = False

    def __init__(self) -> None:
        import cupy

        self._xp = cupy
        cupy.cuda.device.get_cublas_handle()
        prefixes = "_routines_linalg", "libcublas", "librocblas"
        files = tuple(file for prefix in prefixes for file in loaded_files(prefix))
        self.library = Library("CuPy", cupy.__version__, files, wheel="cupy")

    def bind(self, case: Case, operands: Operands) -> Call:
        if FORMATS[case.dtype].size == 1:
            raise Unsupported(
                f"CuPy does not support {case.dtype} inputs with {case.out_dtype} output"
            )
        if kind_of(case) is CONTRACTION:
            return Call(
                partial(self._translate_errors, self._einsum(case, operands)), "cupy.einsum"
            )
        return Call(partial(self._translate_errors, self._matmul(case, operands)), "cupy.matmul")

    def _matmul(self, case: Case, operands: Operands) -> Callable[[], None]:
        from farm.backends._arrays import array_of

        arrays = (array_of(self._xp, x, case.batch) for x in operands[:3])
        a, b, c = (array if case.batch > 1 else array[0] for array in arrays)

        def launch() -> None:
            left = a.conj() if operands.a.conjugated else a
            self._xp.matmul(left, b.conj() if operands.b.conjugated else b, out=c)

        return launch

    def _einsum(self, case: Case, operands: Operands) -> Callable[[], None]:
        from farm.backends._arrays import tensor_of
        from farm.backends._contraction import store_result

        subscripts, views = contraction_views(case, operands.matrices)
        a, b, e, *ds = (tensor_of(self._xp, each.matrix, each.shape) for each in views)
        operations = case.d_operations
        return lambda: store_result(self._xp, self._xp.einsum(subscripts, a, b), e, operations, ds)

    def _translate_errors(self, launch: Callable[[], None]) -> None:
        """Make the call, and convert CuPy's exceptions to those that a backend may raise."""
        from cupy_backends.cuda.libs.cublas import CUBLASError

        cuda = self._xp.cuda
        try:
            launch()
        except CUBLASError as error:
            raise gpu_calls.error_for(
                "hipBLAS" if cuda.runtime.is_hip else "cuBLAS", str(error), "CuPy's call"
            ) from None
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError) as error:
            raise DeviceFault(str(error)) from None
        except (TypeError, ValueError, NotImplementedError) as error:
            raise LibraryError(f"CuPy raised {type(error).__name__}: {error}") from None
