"""Progress while Numba compiles a kernel, which it does only if the kernel is not in the cache on disk."""

from types import FunctionType

from numba.core import event

from nsrules.util.progress import Progress, log

# The work of compiling a function is estimated by the length of its bytecode.
_WORK_PER_FUNCTION = 300  # a fixed overhead, in bytes
_LINKING_SHARE = 0.5  # the share of its callees' work that is repeated when a function is optimised with them


def _is_ours(function: object) -> bool:
    return isinstance(function, FunctionType) and function.__module__.startswith("nsrules.")


def _callees(function: FunctionType) -> set[FunctionType]:
    """Return the functions of this package that `function` refers to, directly or indirectly."""
    found: set[FunctionType] = set()
    waiting = [function]
    while waiting:
        caller = waiting.pop()
        for name in caller.__code__.co_names:
            callee = caller.__globals__.get(name)
            if callee is not None and _is_ours(callee) and callee not in found:
                found.add(callee)
                waiting.append(callee)
    return found


def _own_work(function: FunctionType) -> int:
    return _WORK_PER_FUNCTION + len(function.__code__.co_code)


def _work(function: FunctionType) -> int:
    return _own_work(function) + round(_LINKING_SHARE * sum(map(_own_work, _callees(function))))


class _KernelProgress(Progress):
    seconds_before_a_bar = 0.0  # each kernel takes only seconds, but several are compiled in a row

    def figures(self) -> list[str]:
        return []  # bytes of bytecode would mean nothing to the user


class CompileListener(event.Listener):
    """Receives Numba's compile events, which are nested: a kernel starts, then each of its callees starts and ends."""

    def __init__(self) -> None:
        self.kernel: FunctionType | None = None  # the one that is being compiled
        self.progress: Progress | None = None
        self.waiting: set[FunctionType] = set()  # its callees that are still to be compiled
        self.compiled: set[FunctionType] = set()  # callees of earlier kernels, which Numba does not compile again
        self.kernel_count = 0

    def on_start(self, started: event.Event) -> None:
        function = started.data["dispatcher"].py_func
        if self.kernel is not None or not _is_ours(function):
            return
        if self.kernel_count == 0:
            log.info("Compiling the kernels that this needs. Later runs will find them ready")
        self.kernel_count += 1
        self.kernel = function
        self.waiting = _callees(function) - self.compiled
        total = _work(function) + sum(map(_work, self.waiting))
        self.progress = _KernelProgress(f"Compiling kernel {self.kernel_count}", total)
        self.progress.advance(0)

    def on_end(self, ended: event.Event) -> None:
        if self.progress is None:
            return
        function = ended.data["dispatcher"].py_func
        if function is self.kernel:
            self.progress.close()
            self.progress = None
            self.kernel = None
        elif function in self.waiting:
            self.waiting.remove(function)
            self.compiled.add(function)
            self.progress.advance(_work(function))


def show_compiling() -> None:
    """Report the progress of every kernel that is compiled from now on."""
    event.register("numba:compile", CompileListener())
