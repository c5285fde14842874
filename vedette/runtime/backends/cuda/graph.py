"""Records queued work as a CUDA graph, so that hundreds of kernels cost one launch."""

from collections.abc import Callable

from cuda.bindings import driver as bindings

from vedette.runtime.backends.cuda.context import CudaContext, call


def capture(context: CudaContext, stream_handle: int, enqueue: Callable[[], None]) -> Callable[[], None]:
    """A function that replays what `enqueue` puts on the stream. On EngineError, the stream is usable again."""
    stream = bindings.CUstream(stream_handle)
    # Thread-local, so that another thread may go on allocating and waiting meanwhile.
    call("cuStreamBeginCapture", stream, bindings.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
    try:
        enqueue()
    finally:
        (graph,) = call("cuStreamEndCapture", stream)
        context.on_close(call, "cuGraphDestroy", graph)
    (executable,) = call("cuGraphInstantiate", graph, 0)
    context.on_close(call, "cuGraphExecDestroy", executable)

    def replay() -> None:
        call("cuGraphLaunch", executable, stream)

    return replay
